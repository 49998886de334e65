#include "ggml/cpu/simd/neon.h"
#include "ggml/cpu/sets/make_kernel_set.h"

namespace qwren::cpu {

const KernelSet neon_kernels = make_kernel_set<Neon>();

}  // namespace qwren::cpu
