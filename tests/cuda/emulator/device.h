// CUDA's device-side built-ins. CTAs run sequentially, so shared memory can be static.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "ggml/formats.h"

// NOLINTBEGIN(clang-diagnostic-reserved-identifier, clang-diagnostic-reserved-macro-identifier)
#define __global__ inline
#define __device__
#define __noinline__
#define __shared__ static
#define __launch_bounds__(...)

struct dim3 {
  dim3(unsigned width = 1, unsigned height = 1) : x(width), y(height) {}
  unsigned x, y;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

void run_grid(const std::function<void()>& kernel, dim3 grid, dim3 block, size_t shared_bytes = 0);
void multiply_8bit(int (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2], bool is_signed_a, bool is_signed_b);
void load_matrices(uint32_t (&words)[4], const void* row, bool is_transposed);
void start_copy(void* target, const void* source, size_t bytes);
void wait_for_copy_groups(int pending_count);

inline int get_byte(uint32_t word, int index, bool is_signed) {
  const auto byte = static_cast<uint8_t>(word >> 8 * index);
  return is_signed ? static_cast<int8_t>(byte) : byte;
}

}  // namespace emulator

void __syncthreads();
void __syncwarp();
inline float __uint_as_float(uint32_t bits) { return qwren::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return qwren::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return qwren::bit_cast<uint32_t>(value); }
inline int __float_as_int(float value) { return qwren::bit_cast<int>(value); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fdividef(float dividend, float divisor) { return dividend / divisor; }
inline int __clz(int value) { return value == 0 ? 32 : __builtin_clz(value); }
inline int __clzll(long long value) { return value == 0 ? 64 : __builtin_clzll(value); }
inline float4 __ldcg(const float4* address) { return *address; }
inline void __stwb(float4* address, float4 value) { *address = value; }
// The C library has these names.
#define __expf expf
#define __sinf sinf

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= static_cast<uint32_t>(bytes >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

uint64_t shuffle_bits(unsigned mask, uint64_t bits, int lane);

template <class Word>
Word __shfl_sync(unsigned mask, Word value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = shuffle_bits(mask, bits, lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class Word>
Word __shfl_xor_sync(unsigned mask, Word value, int distance) {
  return __shfl_sync(mask, value, static_cast<int>(threadIdx.x % 32) ^ distance);
}
// NOLINTEND(clang-diagnostic-reserved-identifier, clang-diagnostic-reserved-macro-identifier)

inline unsigned atomicAdd(unsigned* total, unsigned value) { return std::exchange(*total, *total + value); }
inline int min(int a, int b) { return std::min(a, b); }
inline int max(int a, int b) { return std::max(a, b); }
inline float rsqrtf(float value) { return 1 / std::sqrt(value); }

// For the inline assembly of instructions.h.
template <bool IsSignedA = true, bool IsSignedB = true>
int compute_dp4a(uint32_t a, uint32_t b, int sum) {
  for (int i = 0; i < 4; ++i) sum += emulator::get_byte(a, i, IsSignedA) * emulator::get_byte(b, i, IsSignedB);
  return sum;
}

template <bool IsSignedA = true, bool IsSignedB = true>
void compute_mma_8bit(int (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  emulator::multiply_8bit(sums, a, b, IsSignedA, IsSignedB);
}
void compute_mma_f16(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);

template <bool IsTransposed>
void load_matrices(uint32_t (&words)[4], const void* row) {
  emulator::load_matrices(words, row, IsTransposed);
}

template <class Word>
void start_copy(void* target, const void* source, bool is_enabled) {
  if (is_enabled) emulator::start_copy(target, source, sizeof(Word));
}
void commit_copies();
template <int PendingCount>
void wait_for_copy_groups() {
  emulator::wait_for_copy_groups(PendingCount);
}

std::byte* get_shared_memory();
inline unsigned increment_and_synchronize(unsigned* counter, unsigned max_value) {
  return std::exchange(*counter, *counter >= max_value ? 0 : *counter + 1);
}
inline uint32_t mask_and_flip(uint32_t value, uint32_t mask, uint32_t flip) { return (value & mask) ^ flip; }
inline float compute_exp2(float value) { return std::exp2(value); }
inline float from_half(uint16_t bits) { return qwren::to_float(qwren::F16{bits}); }
inline uint16_t to_half(float value) { return qwren::to_f16(value).bits; }
