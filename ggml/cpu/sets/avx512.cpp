#include "ggml/cpu/simd/avx512.h"
#include "ggml/cpu/sets/make_kernel_set.h"

namespace qwren::cpu {

const KernelSet avx512_kernels = make_kernel_set<Avx512>();

}  // namespace qwren::cpu
