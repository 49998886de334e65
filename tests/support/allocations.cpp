#include "tests/support/allocations.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace {
std::atomic<size_t> allocation_counter{0}, failing_allocation{0};
}  // namespace

size_t qwren::test::allocation_count() { return allocation_counter; }

void qwren::test::fail_allocation(size_t number) { failing_allocation = number; }

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return ++allocation_counter == failing_allocation ? nullptr : std::malloc(bytes);
}

void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

// LLVM's OpenMP loses a block when its team changes size.
// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() { return "leak:libomp.so"; }
