// The inner loops of a quantised matrix product: tiles of input rows and weight rows whose sums stay in registers.
#pragma once

#include "ggml/cpu/kernels/loops.h"
#include "ggml/cpu/simd/math.h"

namespace qwren::cpu {
namespace {

// A run of blocks in the four panels of a strip.
struct Strip {
  const uint8_t* codes;
  size_t panel_bytes;  // From one panel's codes to the next one's.
  const BF16* scales;
  size_t panel_scales;
  int block_count;
  int next_panel_distance;  // From each panel to the corresponding one in this thread's likely next strip.
};

// Prefetches the blocks that will be unpacked next, a few cache lines per call, to overlap the loads with arithmetic.
struct Prefetcher {
  const uint8_t* line = nullptr;
  const uint8_t* end = nullptr;
  size_t panel_bytes = 0;
  int lines_per_call = 0;

  QWREN_INLINE void prefetch_lines() {
    for (int i = 0; i < lines_per_call && line < end; ++i, line += step_codes) {
      unroll<strip_rows / panel_rows>([&](size_t panel)
                                          QWREN_INLINE { __builtin_prefetch(line + panel * panel_bytes, 0, 2); });
    }
  }
};

// Adapts a weight format to the tile: `load` decodes one operand of `Dot`, starting at `step` of a group.
template <class Isa, class Codec, class DotType>
struct PackedWeights {
  using Quads = typename Isa::Quads;
  using Dot = DotType;
  static constexpr float zero = Codec::zero + Dot::code_offset;
  static constexpr bool uses_headroom = Codec::bits == 4 && Dot::steps < block_steps;
  static constexpr int group_steps = round_up(Codec::group_steps, Dot::operand_steps);
  static constexpr int group_lines = group_steps * Codec::bits / 8;
  static constexpr int lane_bytes = step_cols;  // From one weight row's codes to the next one's.
  static constexpr int tile_rows = Dot::tile_rows;
  static constexpr bool is_streamed = true;

  QWREN_INLINE static Quads load_step(const uint8_t* group, int step) {
    const auto line = [&](int index) QWREN_INLINE { return load_bits<Quads>(group + index * step_codes); };
    if constexpr (Codec::bits == 8) {
      return Dot::prepare(line(step));
    } else {
      // Shifting bytes instead of words saves the high nibble's mask.
      if (Isa::has_byte_shift && Codec::bits == 4 && step == 1) return Quads(typename Isa::Bytes(line(0)) >> 4);
      return Codec::unpack(line, step);
    }
  }

  QWREN_INLINE static typename Dot::Operand load(const uint8_t* group, int step) {
    if constexpr (Dot::operand_steps == 1) {
      return load_step(group, step);
    } else {
      return Dot::interleave(load_step(group, step), load_step(group, step + 1));
    }
  }
};

// The operands that `Packed` decodes, as `unpack` stores them.
template <class Packed>
struct UnpackedWeights : Packed {
  using Dot = typename Packed::Dot;
  // A whole block in one sum is too long for GCC to unroll, so two steps halve the loop's overhead.
  static constexpr int group_steps = Packed::uses_headroom ? 2 : Dot::operand_steps;
  static constexpr int group_lines = group_steps;
  static constexpr int lane_bytes = Dot::operand_steps * step_cols;
  // Combining input rows into an operand takes an instruction. With no decoding to amortise, a wider tile is faster.
  static constexpr int tile_rows = Dot::tile_rows / Dot::operand_rows;
  static constexpr bool is_streamed = false;

  static typename Dot::Operand load(const uint8_t* group, int step) {
    return Dot::load_operand(group + step * step_codes);
  }
};

// Loads the inputs of `Dot::add` from `row` of a tile. A tile's odd last row is paired with itself.
template <class Dot, int Rows>
QWREN_INLINE inline auto load_tile_inputs(const ActivationBlock* in, int row, int step) {
  const auto get_codes = [&](int r) QWREN_INLINE { return in[r].codes + step * step_cols; };
  if constexpr (Dot::operand_rows == 1) {
    return Dot::load_inputs(get_codes(row));
  } else {
    return Dot::load_inputs(get_codes(row), get_codes(min_int(row + 1, Rows - 1)));
  }
}

// Adds `Rows` input rows times `Vectors` vectors of weight rows, starting at weight row `first`, to `sums`.
template <class Isa, class Weights, int Rows, int Vectors>
void multiply_quantized_tile(const Strip& strip, int first, const ActivationBlock* in, size_t in_stride,
                             float (*sums)[strip_rows], Prefetcher& prefetcher) {
  using M = Math<Isa>;
  using Dot = typename Weights::Dot;
  constexpr int lanes = Isa::lanes;
  constexpr int row_groups = ceil_div(Rows, Dot::operand_rows);
  constexpr int block_bytes = block_steps / Weights::group_steps * Weights::group_lines * step_codes;
  const uint8_t* line = strip.codes + first / panel_rows * strip.panel_bytes + first % panel_rows * Weights::lane_bytes;
  const BF16* scales = strip.scales + first / panel_rows * strip.panel_scales + first % panel_rows;
  const size_t panel_bytes = strip.panel_bytes;
  const auto get_codes = [&](int v) QWREN_INLINE {
    return line + v * lanes / panel_rows * panel_bytes + v * lanes % panel_rows * Weights::lane_bytes;
  };

  // A Dot::Sum is widened after each `sum_steps` steps.
  const auto add_block = [&](auto sum_steps, size_t prefetch_bytes) QWREN_INLINE {
    constexpr int run_steps =
        decltype(sum_steps)::value > Weights::group_steps ? decltype(sum_steps)::value : Weights::group_steps;
    typename Isa::Ints dots[row_groups * Dot::operand_rows][Vectors] = {};
    for (int run = 0; run < block_steps; run += run_steps) {
      typename Dot::Sum partial[row_groups][Vectors] = {};
      const auto widen = [&]() QWREN_INLINE {
        unroll<row_groups, Vectors>([&](int r, int v) QWREN_INLINE {
          const auto widened = Dot::widen(partial[r][v]);
          if constexpr (Dot::operand_rows == 1) {
            dots[r][v] += widened;
          } else {
            dots[2 * r][v] += widened.low;
            dots[2 * r + 1][v] += widened.high;
          }
          partial[r][v] = typename Dot::Sum{};
        });
      };
      for (int step = run; step < run + run_steps;
           step += Weights::group_steps, line += Weights::group_lines * step_codes) {
        unroll<Weights::group_lines, Vectors>([&](int i, int v) QWREN_INLINE {
          if (Weights::is_streamed && v * lanes % panel_rows == 0)
            __builtin_prefetch(get_codes(v) + prefetch_bytes + i * step_codes);
        });
        unroll<Weights::group_steps / Dot::operand_steps>([&](int operand) QWREN_INLINE {
          const int i = operand * Dot::operand_steps;
          if (i > 0 && i % sum_steps == 0) widen();
          typename Dot::Operand weights[Vectors];
          unroll<Vectors>([&](int v) QWREN_INLINE { weights[v] = Weights::load(get_codes(v), i); });
          unroll<row_groups>([&](int r) QWREN_INLINE {
            const auto inputs = load_tile_inputs<Dot, Rows>(in, r * Dot::operand_rows, step + i);
            unroll<Vectors>([&](int v) QWREN_INLINE { partial[r][v] = Dot::add(partial[r][v], weights[v], inputs); });
          });
        });
      }
      widen();
    }

    asm volatile("" : "+r"(sums));  // Otherwise GCC keeps a second copy of the sums on the stack.
    typename Isa::Floats weight_scales[Vectors];
    unroll<Vectors>([&](int v) QWREN_INLINE {
      weight_scales[v] = M::load(scales + v * lanes / panel_rows * strip.panel_scales + v * lanes % panel_rows);
    });
    unroll<Rows>([&](int r) QWREN_INLINE {
      const auto zero_point_correction = M::splat(in[r].code_sum) * Weights::zero;
      const auto scale = M::splat(in[r].scale);
      unroll<Vectors>([&](int v) QWREN_INLINE {
        float* sum = &sums[r][first + v * lanes];
        M::store(sum,
                 Isa::fma(M::to_floats(dots[r][v]) - zero_point_correction, weight_scales[v] * scale, M::load(sum)));
      });
    });
  };

  for (int block = 0; block < strip.block_count; ++block, in += in_stride, scales += panel_rows) {
    // Prefetches one block ahead. After a panel's last block, that is the first block of the next strip.
    const size_t panels_skipped = block + 1 < strip.block_count ? 0 : strip.next_panel_distance - 1;
    const size_t prefetch_bytes = block_bytes + panels_skipped * panel_bytes;
    unroll<Vectors>([&](int v) QWREN_INLINE {
      if (Weights::is_streamed && v * lanes % panel_rows == 0) {
        __builtin_prefetch(scales + (v * lanes / panel_rows + strip.next_panel_distance) * strip.panel_scales);
      }
    });

    if (!Weights::is_streamed) prefetcher.prefetch_lines();

    bool has_headroom = true;
    unroll<Rows>([&](int r) QWREN_INLINE { has_headroom &= in[r].has_headroom; });
    if (Weights::uses_headroom && __builtin_expect(has_headroom, 1)) {
      add_block(Constant<block_steps>{}, prefetch_bytes);
    } else {
      add_block(Constant<Dot::steps>{}, prefetch_bytes);
    }
  }
}

// Fewer rows leave registers for more panels, and each panel is another concurrent memory stream.
template <class Isa, class Dot>
constexpr int get_tile_vector_count(int row_count) {
  int vector_count = row_count == 1 ? strip_rows / Isa::lanes : 4;
  while (row_count * vector_count > Dot::tile_rows * Dot::tile_vectors) vector_count /= 2;
  return vector_count;
}

template <class Isa, class Weights>
void multiply_strip(const Strip& strip, const ActivationBlock* in, size_t in_stride, int row_count,
                    float (*sums)[strip_rows], Prefetcher& prefetcher) {
  using Dot = typename Weights::Dot;
  constexpr int group_rows = Dot::operand_rows;
  for_each_tile<Weights::tile_rows / group_rows>(ceil_div(row_count, group_rows), [&](int group, auto groups) {
    constexpr int rows = groups * group_rows;
    constexpr int vector_count = get_tile_vector_count<Isa, Dot>(rows);
    const int row = group * group_rows;
    auto multiply_tile = multiply_quantized_tile<Isa, Weights, rows, vector_count>;
    if constexpr (group_rows == 2) {
      if (row + rows > row_count) multiply_tile = multiply_quantized_tile<Isa, Weights, rows - 1, vector_count>;
    }
    for (int first = 0; first < strip_rows; first += vector_count * Isa::lanes) {
      multiply_tile(strip, first, in + row, in_stride, sums + row, prefetcher);
    }
  });
}

}  // namespace
}  // namespace qwren::cpu
