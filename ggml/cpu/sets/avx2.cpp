#include "ggml/cpu/simd/avx2.h"
#include "ggml/cpu/sets/make_kernel_set.h"

namespace qwren::cpu {

const KernelSet avx2_kernels = make_kernel_set<Avx2>();

}  // namespace qwren::cpu
