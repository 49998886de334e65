#include "ggml/base/os/platform.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "ggml/base/error.h"
#include "ggml/base/os/linux_limits.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <sched.h>
#include <sys/auxv.h>
#endif
#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace qwren {
namespace {

#if defined(__x86_64__)
constexpr uint64_t flush_bits = 0x8040;  // MXCSR: flush-to-zero and denormals-are-zero
uint64_t get_float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t flush_bits = 1U << 24;  // FPCR.FZ
uint64_t get_float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "qwren runs on x86-64 and 64-bit Arm"
#endif

#ifdef __APPLE__
// Returns 0 if `name` does not exist. A 32-bit value fills the low half.
uint64_t read_sysctl_integer(const char* name) {
  uint64_t value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 ? value : 0;
}

std::string read_sysctl_string(const std::string& name) {
  char text[64] = {};
  size_t bytes = sizeof text - 1;
  sysctlbyname(name.c_str(), text, &bytes, nullptr, 0);
  return text;
}
#elif defined(__aarch64__)
// Linux emulates reads of MIDR_EL1 if it reports HWCAP_CPUID. Bits 24 to 31 identify the implementer.
bool is_core_designed_by_arm() {
  constexpr uint64_t arm_implementer = 0x41;
  if ((getauxval(AT_HWCAP) & HWCAP_CPUID) == 0) return false;
  uint64_t main_id = 0;
  asm volatile("mrs %0, midr_el1" : "=r"(main_id));
  return (main_id >> 24 & 0xFF) == arm_implementer;
}
#endif

}  // namespace

#if defined(__x86_64__)
// The built-in also asks whether the operating system saves the registers. Every processor with AVX2 and FMA has F16C.
bool has_feature(CpuFeature feature) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return false;
  if (feature == CpuFeature::avx_vnni) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & 1U << 4) != 0;
  }
  if (feature != CpuFeature::avx512_vnni) return feature == CpuFeature::avx2;
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#elif defined(__APPLE__)
bool has_feature(CpuFeature feature) {
  if (feature == CpuFeature::i8mm) return read_sysctl_integer("hw.optional.arm.FEAT_I8MM") != 0;
  return feature == CpuFeature::dot_product && read_sysctl_integer("hw.optional.arm.FEAT_DotProd") != 0;
}
#else
bool has_feature(CpuFeature feature) {
  constexpr unsigned long hwcap2_i8mm = 1UL << 13;  // Linux's HWCAP2_I8MM, which older headers lack.
  if (feature == CpuFeature::i8mm) return (getauxval(AT_HWCAP2) & hwcap2_i8mm) != 0;
  if (feature == CpuFeature::fast_i8mm) return has_feature(CpuFeature::i8mm) && is_core_designed_by_arm();
  return feature == CpuFeature::dot_product && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}
#endif

#ifdef __APPLE__
// A chip can have two fast levels, "Super" and "Performance".
int count_usable_cores() {
  uint64_t fast_core_count = 0;
  for (uint64_t level = 0; level < read_sysctl_integer("hw.nperflevels"); ++level) {
    const std::string prefix = concat("hw.perflevel", level, '.');
    if (read_sysctl_string(prefix + "name") != "Efficiency")
      fast_core_count += read_sysctl_integer((prefix + "physicalcpu").c_str());
  }
  return static_cast<int>(fast_core_count > 0 ? fast_core_count
                                              : std::max<uint64_t>(1, read_sysctl_integer("hw.physicalcpu")));
}

// macOS compresses inactive memory on demand, so its free page count underestimates what is available.
size_t get_available_memory() { return read_sysctl_integer("hw.memsize") / 4 * 3; }

void drop_cached_pages(int /*descriptor*/, size_t /*offset*/, size_t /*bytes*/) {}

constexpr size_t resident_size_unit = 1;
#else
int count_usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return count_linux_cores("", cpus);
}

size_t get_available_memory() { return get_linux_available_memory(""); }

void drop_cached_pages(int descriptor, size_t offset, size_t bytes) {
  posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_DONTNEED);
}

constexpr size_t resident_size_unit = 1024;
#endif

ResourceUsage get_resource_usage() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const auto to_milliseconds = [](timeval time) {
    return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_usec) / 1e3;
  };
  return {to_milliseconds(usage.ru_utime) + to_milliseconds(usage.ru_stime), usage.ru_maxrss * resident_size_unit};
}

int get_process_id() { return getpid(); }

Memory allocate_memory(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) throw_runtime_error("out of memory: ", bytes >> 20, " MiB could not be allocated");
  return {static_cast<std::byte*>(address), [bytes](std::byte* memory) { munmap(memory, bytes); }};
}

size_t get_page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void make_guard_page(void* address) {
  const int status = mprotect(address, get_page_size(), PROT_NONE);
  if (status != 0) throw_runtime_error("cannot protect a guard page: ", describe_errno());
}

void prefer_huge_pages([[maybe_unused]] void* address, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(address, bytes, MADV_HUGEPAGE);
#endif
}

void spin_pause() {
#ifdef __x86_64__
  _mm_pause();
#else
  asm volatile("yield");
#endif
}

FlushSubnormals::FlushSubnormals() : saved_mode_(get_float_mode()) { set_float_mode(saved_mode_ | flush_bits); }
FlushSubnormals::~FlushSubnormals() { set_float_mode(saved_mode_); }

}  // namespace qwren
