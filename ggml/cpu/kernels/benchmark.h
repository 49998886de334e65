// Microbenchmarks of peak arithmetic throughput and memory bandwidth.
#pragma once

#include "ggml/cpu/kernels/loops.h"
#include "ggml/cpu/simd/math.h"

namespace qwren::cpu {
namespace {

// An optimisation barrier: the compiler must compute `vector`, and cannot assume its value afterwards.
template <class Vector>
QWREN_INLINE inline void prevent_optimization(Vector& vector) {
  if constexpr (std::is_class_v<Vector>) {
    prevent_optimization(vector.low);
    prevent_optimization(vector.high);
  } else {
#ifdef __x86_64__
    asm volatile("" : "+v"(vector));
#else
    asm volatile("" : "+w"(vector));
#endif
  }
}

// Runs a tile's multiply-adds `steps` times, and returns the number of lane operations.
template <class Isa, int Rows, int Vectors, class Sum, class Weights, class Inputs, class Add>
double benchmark_tile(int steps, const Add& add) {
  constexpr int count = Rows * Vectors;
  Sum sums[count] = {};
  Weights weights{};
  Inputs inputs{};
  for (int step = 0; step < steps; ++step) {
    unroll<count>([&](int i) QWREN_INLINE {
      prevent_optimization(weights);
      if (i % Vectors == 0) prevent_optimization(inputs);
      sums[i] = add(sums[i], weights, inputs);
      prevent_optimization(sums[i]);
    });
  }
  return static_cast<double>(steps) * count * Isa::lanes;
}

template <class Isa, class Dot>
double benchmark_dot(int steps) {
  const double operation_count = benchmark_tile<Isa, Dot::tile_rows / Dot::operand_rows, Dot::tile_vectors,
                                                typename Dot::Sum, typename Dot::Operand, typename Isa::Quads>(
      steps, [](auto sum, auto weights, auto inputs) QWREN_INLINE { return Dot::add(sum, weights, inputs); });
  return operation_count * (Dot::operand_rows * Dot::operand_steps);
}

template <class Isa>
double run_mac_benchmark(Format format, int steps) {
  using Floats = typename Isa::Floats;
  const bool is_widened = format == Format::q8 && Isa::Int8Dot::is_slower_than_int16;
  if (format == Format::q16 || is_widened) return Q16::step_cols * benchmark_dot<Isa, typename Isa::Int16Dot>(steps);
  if (format == Format::q8) return step_cols * benchmark_dot<Isa, QuantizedDot<Isa, typename Isa::Int8Dot>>(steps);
  if (is_quantized(format))
    return step_cols * benchmark_dot<Isa, QuantizedDot<Isa, typename Isa::template LowBitDot<4>>>(steps);
  return benchmark_tile<Isa, Isa::tile_rows, Isa::tile_vectors, Floats, Floats, Floats>(
      steps, [](auto sum, auto weights, auto inputs) QWREN_INLINE { return Isa::fma(weights, inputs, sum); });
}

// Reads the bytes as several far-apart streams.
template <class Isa>
void run_bandwidth_benchmark(const std::byte* bytes, size_t count) {
  constexpr int stream_count = 4, line_bytes = 64, prefetch_distance = 2048;
  const size_t stream_bytes = count / stream_count / line_bytes * line_bytes;
  for (size_t offset = 0; offset < stream_bytes; offset += line_bytes) {
    unroll<stream_count>([&](size_t i) QWREN_INLINE {
      __builtin_prefetch(bytes + i * stream_bytes + offset + prefetch_distance);
      auto loaded = load_bits<typename Isa::Quads>(bytes + i * stream_bytes + offset);
      prevent_optimization(loaded);
    });
  }
}

}  // namespace
}  // namespace qwren::cpu
