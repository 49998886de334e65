// Each of a block's threads is a coroutine. A warp runs as far ahead of the others as its barriers allow, and the order
// of lanes, warps and blocks changes with each launch, so a missing barrier gives a wrong result. An
// asynchronous copy fills its target with NaN at once, and lands only when it is waited for.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#include "ggml/base/os/platform.h"
#include "tests/cuda/emulator/device.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

// Saves the registers that a call must keep, and returns on another stack. swapcontext would make a system call.
extern "C" void switch_stacks(void** from, void* to);
constexpr int saved_words = 8, return_word = 6;
asm(R"(.text
switch_stacks:
  .irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  ret
)");

namespace emulator {
namespace {

constexpr int lanes = 32, max_thread_count = 1024;
constexpr size_t stack_bytes = (64 << 10) + 320;  // Not a power of two, or their tops would share cache lines.

enum class Wait { warp, shuffle, mma_8bit, mma_f16, load_matrices, load_transposed_matrices, block, ended };

struct PendingCopy {
  void* target;
  const void* source;
  size_t bytes;
  int group;
};

struct Thread {
  void* stack;
  Wait wait;
  uint64_t word;  // for a shuffle
  int source;
  void* results;  // of a matrix instruction
  const uint32_t *a, *b;
  bool is_signed_a, is_signed_b;
  std::deque<PendingCopy> copies;
  int committed_group_count;
};

std::vector<uint4> shared_memory;  // of the launch's exact size, so that AddressSanitizer sees overruns
std::array<Thread, max_thread_count> threads;
const std::function<void()>* current_kernel;
void* scheduler;

[[noreturn]] void abort_with(const char* message) {
  std::fprintf(stderr, "emulator: %s, in block (%u, %u)\n", message, blockIdx.x, blockIdx.y);
  std::abort();
}

void wait_for(Wait what) {
  Thread& thread = threads[threadIdx.x];
  thread.wait = what;
  switch_stacks(&thread.stack, scheduler);
}

void start_thread() {
  (*current_kernel)();
  if (!threads[threadIdx.x].copies.empty()) abort_with("a thread has ended with asynchronous copies in flight");
  wait_for(Wait::ended);
}

// By the PTX manual's fragment layouts for mma.m16n8k32 and mma.m16n8k16. get_element(word, index, is_signed) reads one
// of a word's `InWord` elements.
template <class Sum, class Element, int InWord, class GetElement>
void multiply(Thread* warp, const GetElement& get_element) {
  constexpr int depth = 8 * InWord;
  Element a[16][depth], b[8][depth];
  for (int lane = 0; lane < lanes; ++lane) {
    const auto unpack = [&](Element* row, int half, uint32_t word, bool is_signed) {
      for (int i = 0; i < InWord; ++i) row[(lane % 4 + 4 * half) * InWord + i] = get_element(word, i, is_signed);
    };
    for (int i = 0; i < 4; ++i) unpack(a[lane / 4 + i % 2 * 8], i / 2, warp[lane].a[i], warp->is_signed_a);
    for (int i = 0; i < 2; ++i) unpack(b[lane / 4], i, warp[lane].b[i], warp->is_signed_b);
  }
  for (int lane = 0; lane < lanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      Sum sum = 0;
      for (int k = 0; k < depth; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      static_cast<Sum*>(warp[lane].results)[i] += sum;
    }
  }
}

// ldmatrix.x4. Each lane's `a` is the address of one row.
void distribute_matrices(Thread* warp, bool is_transposed) {
  for (int lane = 0; lane < lanes; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      uint16_t pair[2];
      for (int i = 0; i < 2; ++i) {
        const int along = lane % 4 * 2 + i, width = lane / 4;
        const auto* row = reinterpret_cast<const uint16_t*>(warp[8 * matrix + (is_transposed ? along : width)].a);
        pair[i] = row[is_transposed ? width : along];
      }
      std::memcpy(static_cast<uint32_t*>(warp[lane].results) + matrix, pair, sizeof pair);
    }
  }
}

void check_shared_range(const void* address, size_t bytes) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared_memory.data());
  if (offset % bytes != 0 || offset >= shared_memory.size() * sizeof(uint4))
    abort_with("an address is misaligned, or outside shared memory");
}

void shuffle(Thread* warp) {
  uint64_t words[lanes];
  for (int lane = 0; lane < lanes; ++lane) words[lane] = warp[warp[lane].source].word;
  for (int lane = 0; lane < lanes; ++lane) warp[lane].word = words[lane];
}

void execute_warp_instruction(Thread* warp) {
  const auto get_half = [](uint32_t word, int index, bool /*is_signed*/) { return from_half(word >> 16 * index); };
  switch (warp->wait) {
    case Wait::shuffle: return shuffle(warp);
    case Wait::mma_8bit: return multiply<int, int16_t, 4>(warp, get_byte);
    case Wait::mma_f16: return multiply<float, float, 2>(warp, get_half);
    case Wait::load_matrices: return distribute_matrices(warp, false);
    case Wait::load_transposed_matrices: return distribute_matrices(warp, true);
    default: return;
  }
}

// Up to the block's next barrier, or the end.
Wait run_warp(unsigned first, bool is_reversed) {
  for (Thread* warp = &threads[first];;) {
    for (int i = 0; i < lanes; ++i) {
      threadIdx.x = first + (is_reversed ? lanes - 1 - i : i);
      switch_stacks(&scheduler, threads[threadIdx.x].stack);
    }
    const Wait wait = warp->wait;
    for (int lane = 1; lane < lanes; ++lane) {
      if (warp[lane].wait != wait) abort_with("the lanes of a warp wait for different things");
    }
    if (wait == Wait::block || wait == Wait::ended) return wait;
    execute_warp_instruction(warp);
  }
}

void run_block(unsigned order) {
  static const qwren::Memory stacks = qwren::allocate_memory(max_thread_count * stack_bytes);
  for (unsigned i = 0; i < blockDim.x; ++i) {
    void** top = reinterpret_cast<void**>(stacks.get() + (i + 1) * stack_bytes) - saved_words;
    top[return_word] = reinterpret_cast<void*>(start_thread);
    threads[i].stack = top;
  }
  std::fill(shared_memory.begin(), shared_memory.end(), uint4{~0U, ~0U, ~0U, ~0U});
  const unsigned warp_count = blockDim.x / lanes;
  for (unsigned ended = 0; ended == 0;) {
    for (unsigned i = 0; i < warp_count; ++i)
      ended += run_warp(lanes * ((order & 1) != 0 ? warp_count - 1 - i : i), (order & 2) != 0) == Wait::ended ? 1 : 0;
    if (ended != 0 && ended != warp_count) abort_with("some warps have ended, and others wait at a barrier");
  }
}

void request_matrix_instruction(Wait kind, void* results, const uint32_t* a, const uint32_t* b) {
  Thread& thread = threads[threadIdx.x];
  thread.results = results;
  thread.a = a;
  thread.b = b;
  wait_for(kind);
}

}  // namespace

void run_grid(const std::function<void()>& kernel, dim3 grid, dim3 block, size_t shared_bytes) {
  shared_memory = std::vector<uint4>(qwren::ceil_div(shared_bytes, sizeof(uint4)));
  static uint64_t launches = 0;
  const auto order = static_cast<unsigned>(qwren::compute_splitmix64(++launches));
  current_kernel = &kernel;
  gridDim = grid;
  blockDim = block;
  for (unsigned i = 0, count = grid.x * grid.y; i < count; ++i) {
    const unsigned index = (order & 4) != 0 ? count - 1 - i : i;
    blockIdx = {index % grid.x, index / grid.x};
    run_block(order + i);
  }
}

void multiply_8bit(int (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2], bool is_signed_a, bool is_signed_b) {
  threads[threadIdx.x].is_signed_a = is_signed_a;
  threads[threadIdx.x].is_signed_b = is_signed_b;
  request_matrix_instruction(Wait::mma_8bit, sums, a, b);
}

void load_matrices(uint32_t (&words)[4], const void* row, bool is_transposed) {
  check_shared_range(row, sizeof(uint4));
  request_matrix_instruction(is_transposed ? Wait::load_transposed_matrices : Wait::load_matrices, words,
                             static_cast<const uint32_t*>(row), nullptr);
}

void start_copy(void* target, const void* source, size_t bytes) {
  check_shared_range(target, bytes);
  if (reinterpret_cast<uintptr_t>(source) % bytes != 0) abort_with("an asynchronous copy's source is misaligned");
  Thread& thread = threads[threadIdx.x];
  std::memset(target, 0xFF, bytes);
  thread.copies.push_back({target, source, bytes, thread.committed_group_count});
}

void wait_for_copy_groups(int pending_count) {
  Thread& thread = threads[threadIdx.x];
  const int end_group = thread.committed_group_count - pending_count;
  for (; !thread.copies.empty() && thread.copies.front().group < end_group; thread.copies.pop_front()) {
    const PendingCopy& copy = thread.copies.front();
    std::memcpy(copy.target, copy.source, copy.bytes);
  }
}

}  // namespace emulator

using emulator::Wait;

// NOLINTBEGIN(clang-diagnostic-reserved-identifier)
void __syncthreads() { emulator::wait_for(Wait::block); }
void __syncwarp() { emulator::wait_for(Wait::warp); }
// NOLINTEND(clang-diagnostic-reserved-identifier)

uint64_t shuffle_bits(unsigned mask, uint64_t bits, int lane) {
  if (mask != ~0U || lane < 0 || lane >= emulator::lanes)
    emulator::abort_with("a shuffle is not within one whole warp");
  emulator::Thread& thread = emulator::threads[threadIdx.x];
  thread.word = bits;
  thread.source = lane;
  emulator::wait_for(Wait::shuffle);
  return thread.word;
}

void compute_mma_f16(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  emulator::request_matrix_instruction(Wait::mma_f16, sums, a, b);
}

void commit_copies() { ++emulator::threads[threadIdx.x].committed_group_count; }

std::byte* get_shared_memory() { return reinterpret_cast<std::byte*>(emulator::shared_memory.data()); }
