// Everything that differs between operating systems or processor families, the SIMD kernels apart.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace qwren {

// `fast_i8mm`: SMMLA has twice the multiply-add rate of SDOT, as on Arm's own cores but not Apple's or Qualcomm's.
enum class CpuFeature { avx2, avx_vnni, avx512_vnni, dot_product, i8mm, fast_i8mm };

// Whether the processor has it, and the operating system allows it.
bool has_feature(CpuFeature feature);

// The number of physical performance cores within this process's affinity mask and CPU quota.
int count_usable_cores();

// The bytes that can be allocated without swapping or exceeding a cgroup limit.
size_t get_available_memory();

struct ResourceUsage {
  double cpu_ms;
  size_t peak_bytes;
};
ResourceUsage get_resource_usage();

int get_process_id();

// Zeroed, page-aligned memory, which takes up RAM only where it has been written.
using Memory = std::shared_ptr<std::byte>;
Memory allocate_memory(size_t bytes);
size_t get_page_size();
// Makes any access to the page at `address`, within a Memory, fault.
void make_guard_page(void* address);

// A hint for memory that will be read from end to end.
void prefer_huge_pages(void* address, size_t bytes);

// Frees the page cache's copy of a part of a file, unless a process has it mapped. Only Linux can.
void drop_cached_pages(int descriptor, size_t offset, size_t bytes);

// The processor's spin-wait hint.
void spin_pause();

// Flushes subnormal floats to zero on this thread for its lifetime: they are 100 times slower on some processors.
class FlushSubnormals {
 public:
  FlushSubnormals();
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals();

 private:
  uint64_t saved_mode_;
};

}  // namespace qwren
