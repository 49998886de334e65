#include "ggml/cpu/simd/neon_dot.h"
#include "ggml/cpu/sets/make_kernel_set.h"

namespace qwren::cpu {

const KernelSet neon_dot_kernels = make_kernel_set<NeonDot>();

}  // namespace qwren::cpu
