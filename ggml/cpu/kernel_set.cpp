#include "ggml/cpu/kernel_set.h"

#include <cstdlib>
#include <string>

#include "ggml/base/error.h"
#include "ggml/base/os/platform.h"

namespace qwren::cpu {

std::vector<const KernelSet*> list_supported_kernel_sets() {
  std::vector<const KernelSet*> sets{&scalar_kernels};
#ifdef __x86_64__
  if (has_feature(CpuFeature::avx2)) sets.push_back(&avx2_kernels);
#ifdef QWREN_AVX_VNNI
  if (has_feature(CpuFeature::avx_vnni)) sets.push_back(&avx_vnni_kernels);
#endif
  if (has_feature(CpuFeature::avx512_vnni)) sets.push_back(&avx512_kernels);
#else
  sets.push_back(&neon_kernels);
  if (has_feature(CpuFeature::dot_product)) sets.push_back(&neon_dot_kernels);
#ifdef QWREN_NEON_I8MM
  if (has_feature(CpuFeature::dot_product) && has_feature(CpuFeature::i8mm)) {
    const auto position = has_feature(CpuFeature::fast_i8mm) ? sets.end() : sets.end() - 1;
    sets.insert(position, &neon_i8mm_kernels);
  }
#endif
#endif
  return sets;
}

const KernelSet& get_kernel_set() {
  static const std::vector<const KernelSet*> sets = list_supported_kernel_sets();
  const char* requested_name = std::getenv("QWREN_CPU");
  if (requested_name == nullptr || *requested_name == '\0') return *sets.back();
  std::string names;
  for (const KernelSet* set : sets) {
    if (std::string_view(requested_name) == set->name) return *set;
    names += concat(names.empty() ? "" : ", ", set->name);
  }
  throw_invalid_input("QWREN_CPU is \"", requested_name, "\", but the kernel sets for this processor are: ", names);
}

}  // namespace qwren::cpu
