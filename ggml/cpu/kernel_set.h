#pragma once

#include <vector>

#include "ggml/cpu/task.h"

namespace qwren::cpu {

// The kernels that are compiled once for each instruction set.
struct KernelSet {
  const char* name;
  void (*norm)(const ops::Norm&, const Task&);
  void (*activate)(const ops::Activate&, const Task&);
  void (*quantize_rows)(const ops::QuantizeRows&, const Task&);
  void (*linear)(const ops::Linear&, const Task&);
  void (*store_keys_values)(const ops::StoreKeysValues&, const Task&);
  void (*attention)(const ops::Attention&, const Task&);
  // The unnormalised Hadamard transform of one block, in place. Every set gives the same bits.
  void (*hadamard)(float* block);
  // Peak-rate benchmarks. `run_mac_benchmark` returns the number of multiply-adds that it executed.
  double (*run_mac_benchmark)(Format format, int steps);
  void (*run_bandwidth_benchmark)(const std::byte* bytes, size_t count);
};

extern const KernelSet scalar_kernels;
extern const KernelSet avx2_kernels;
extern const KernelSet avx_vnni_kernels;
extern const KernelSet avx512_kernels;
extern const KernelSet neon_kernels;
extern const KernelSet neon_dot_kernels;
extern const KernelSet neon_i8mm_kernels;

// The sets that this processor can run, the fastest last.
std::vector<const KernelSet*> list_supported_kernel_sets();

// The set that $QWREN_CPU names, or else the fastest.
const KernelSet& get_kernel_set();

}  // namespace qwren::cpu
