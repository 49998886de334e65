#include "ggml/cpu/simd/neon_i8mm.h"
#include "ggml/cpu/sets/make_kernel_set.h"

namespace qwren::cpu {
namespace {

void dispatch_linear(const ops::Linear& op, const Task& task) {
  // With fewer rows, interleaving the weights takes more instructions than SMMLA saves over SDOT.
  constexpr int min_row_count = 4;
  if (task.rows.size() < min_row_count) return neon_dot_kernels.linear(op, task);
  compute_linear<NeonI8mm>(op, task);
}

constexpr KernelSet make_i8mm_kernel_set() {
  KernelSet kernels = make_kernel_set<NeonI8mm>();
  kernels.linear = dispatch_linear;
  return kernels;
}

}  // namespace

const KernelSet neon_i8mm_kernels = make_i8mm_kernel_set();

}  // namespace qwren::cpu
