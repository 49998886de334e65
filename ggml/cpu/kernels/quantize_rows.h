// Activation quantisation. Trained models have outlier activations thousands of times larger than the rest. Per-channel
// scales move part of their range into the weights (SmoothQuant: Xiao et al., arXiv 2211.10438). A Hadamard rotation
// then spreads each outlier over its block (QuaRot: Ashkboos et al., arXiv 2404.00456), so that 128 values can share
// one scale.
#pragma once

#include "ggml/cpu/kernels/loops.h"
#include "ggml/cpu/simd/math.h"
#include "ggml/cpu/task.h"

namespace qwren::cpu {
namespace {

template <class Isa>
using BlockVectors = typename Isa::Floats[block_size / Isa::lanes];

// Butterflies at distance 1, 2, 4 and so on: first between the lanes of a vector, then between vectors.
template <class Isa, int Distance = 1>
QWREN_INLINE inline void apply_butterflies(BlockVectors<Isa>& block) {
  using M = Math<Isa>;
  unroll<block_size / Isa::lanes>([&](int v) QWREN_INLINE {
    const auto values = block[v];
    if constexpr (Distance < Isa::lanes) {
      const auto signs = (M::get_lane_indices() & Distance) != 0 ? M::splat(-1) : M::splat(1);
      block[v] = Isa::fma(values, signs, M::template swap_lanes<Distance>(values));
    } else if (constexpr int vector_distance = Distance / Isa::lanes; (v & vector_distance) == 0) {
      block[v] = values + block[v | vector_distance];
      block[v | vector_distance] = values - block[v | vector_distance];
    }
  });
  if constexpr (2 * Distance < block_size) apply_butterflies<Isa, 2 * Distance>(block);
}

template <class Isa>
void apply_hadamard(float* values) {
  BlockVectors<Isa> block;
  std::memcpy(block, values, sizeof block);
  apply_butterflies<Isa>(block);
  std::memcpy(values, block, sizeof block);
}

// The arguments are lane-wise sums over a block's codes, and over its positive codes alone.
template <class Isa>
bool check_headroom(typename Isa::Floats code_sums, typename Isa::Floats positive_sums) {
  using M = Math<Isa>;
  const auto is_first_pair = (M::get_lane_indices() & 2) == 0;
  const auto fits_16_bits = [&](typename Isa::Floats magnitudes) {
    constexpr int max_sum = INT16_MAX / Q4::highest_code;
    return M::reduce_sum(is_first_pair ? magnitudes : M::splat(0)) <= max_sum &&
           M::reduce_sum(is_first_pair ? M::splat(0) : magnitudes) <= max_sum;
  };
  return fits_16_bits(positive_sums) && fits_16_bits(positive_sums - code_sums);
}

template <class Isa>
void quantize_block(const float* values, const float* smoothing_scales, ActivationBlock& out) {
  using M = Math<Isa>;
  constexpr int vector_count = block_size / Isa::lanes;
  BlockVectors<Isa> block;
  unroll<vector_count>([&](int v) QWREN_INLINE {
    block[v] = M::load(values + v * Isa::lanes) * M::load(smoothing_scales + v * Isa::lanes);
  });
  apply_butterflies<Isa>(block);

  // One NaN has by now spread to the whole block, so it reaches the scale and, through it, the logits.
  auto magnitudes = M::abs(block[0]);
  unroll<vector_count>([&](int v) QWREN_INLINE { magnitudes = M::max(magnitudes, M::abs(block[v])); });
  const float max_magnitude = M::reduce_max(magnitudes);
  const float inverse_scale = max_magnitude > 1e-30F ? Q8::highest_code / max_magnitude : 0;

  typename Isa::Floats code_sums{}, positive_sums{};
  unroll<vector_count>([&](int v) QWREN_INLINE {
    const auto codes = M::round_to_int(block[v] * inverse_scale);
    Isa::store(out.codes + v * Isa::lanes, codes);
    code_sums += M::to_floats(codes);
    positive_sums += M::max(M::to_floats(codes), M::splat(0));
  });
  out.scale = max_magnitude * (1.0F / Q8::highest_code);
  out.code_sum = M::reduce_sum(code_sums);
  out.has_headroom = Isa::template LowBitDot<4>::steps < block_steps && check_headroom<Isa>(code_sums, positive_sums);
}

template <class Isa>
void quantize_int16_block(const float* values, int count, Int16ActivationBlock& out) {
  using M = Math<Isa>;
  typename Isa::Floats squares{};
  for (int i = 0; i < count; i += Isa::lanes) {
    const auto x = M::load(values + i, count - i);
    squares = Isa::fma(x, x, squares);
  }
  const float l2_norm = __builtin_sqrtf(M::reduce_sum(squares));
  const float inverse_scale = l2_norm > 1e-15F ? Q16::max_block_norm / l2_norm : 0;
  for (int i = 0; i < count; i += Isa::lanes) {
    Isa::store(out.codes + i, M::round_to_int(M::load(values + i, count - i) * inverse_scale));
  }
  out.scale = l2_norm * (1.0F / Q16::max_block_norm);
}

template <class Isa>
void quantize_rows(const ops::QuantizeRows& op, const Task& task) {
  for (int row = task.rows.begin; row < task.rows.end; ++row) {
    const float* in = task.row(op.in, row);
    for (int column = task.columns.begin; column < task.columns.end; column += block_size) {
      const size_t index = static_cast<size_t>(column / block_size) * op.out.row_count + row;
      if (op.smoothing_scales == nullptr) {
        quantize_int16_block<Isa>(in + column, min_int(block_size, op.in.column_count - column),
                                  task.row<Int16ActivationBlock>(op.out, 0)[index]);
        continue;
      }
      ActivationBlock& out = task.row<ActivationBlock>(op.out, 0)[index];
      if (column + block_size <= op.in.column_count) {
        quantize_block<Isa>(in + column, op.smoothing_scales + column, out);
      } else {
        float padded[2][block_size] = {};
        std::memcpy(padded[0], in + column, (op.in.column_count - column) * sizeof(float));
        std::memcpy(padded[1], op.smoothing_scales + column, (op.in.column_count - column) * sizeof(float));
        quantize_block<Isa>(padded[0], padded[1], out);
      }
    }
  }
}

}  // namespace
}  // namespace qwren::cpu
