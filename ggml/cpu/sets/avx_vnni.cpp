#include "ggml/cpu/simd/avx_vnni.h"
#include "ggml/cpu/sets/make_kernel_set.h"

namespace qwren::cpu {

const KernelSet avx_vnni_kernels = make_kernel_set<AvxVnni>();

}  // namespace qwren::cpu
