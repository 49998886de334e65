#include "ggml/cpu/simd/scalar.h"
#include "ggml/cpu/sets/make_kernel_set.h"

namespace qwren::cpu {

const KernelSet scalar_kernels = make_kernel_set<Scalar>();

}  // namespace qwren::cpu
