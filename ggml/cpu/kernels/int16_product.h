// Rows of Int16ActivationBlocks times one strip of a Q16 matrix, which may be a convolution.
#pragma once

#include "ggml/cpu/kernels/loops.h"
#include "ggml/cpu/simd/math.h"
#include "ggml/cpu/task.h"

namespace qwren::cpu {
namespace {

// One block of one tap, in the panels of a strip. It stays in the level-1 cache while all the rows pass.
struct Int16WeightBlock {
  const uint8_t* lines;
  size_t panel_bytes;
  int step_count;
  size_t row_stride;  // From one output row's input block to the next one's.
};

// Adds `Rows` input rows times `Vectors` vectors of weight rows, starting at weight row `first`, to `sums`.
// With `IsWidened`, the block is Q8's: it is already in the cache, and has a scale for each row in `weight_scales`.
template <class Isa, int Rows, int Vectors, bool IsWidened = false>
void multiply_int16_tile(const Int16WeightBlock& block, int first, const Int16ActivationBlock* in,
                         float (*sums)[strip_rows], [[maybe_unused]] const float* weight_scales = nullptr) {
  using M = Math<Isa>;
  using Dot = typename Isa::Int16Dot;
  const uint8_t* lines[Vectors];
  unroll<Vectors>([&](int v) QWREN_INLINE {
    const int row = first + v * Isa::lanes;
    lines[v] = block.lines + row / panel_rows * block.panel_bytes + row % panel_rows * sizeof(uint32_t);
  });
  const size_t row_stride = IsWidened ? 1 : block.row_stride;
  const size_t step_count = IsWidened ? block_size / Q16::step_cols : block.step_count;

  typename Dot::Sum dots[Rows][Vectors] = {};
#pragma GCC unroll 2
  for (size_t step = 0; step < step_count; ++step) {
    typename Isa::Quads weights[Vectors];
    unroll<Vectors>([&](int v) QWREN_INLINE {
      weights[v] = load_bits<typename Isa::Quads>(lines[v] + step * step_codes);
      if (!IsWidened && v * Isa::lanes % panel_rows == 0)
        __builtin_prefetch(lines[v] + (step + block_size / 2) * step_codes);
    });
    unroll<Rows>([&](int r) QWREN_INLINE {
      const auto inputs = Dot::load_inputs(in[r * row_stride].codes + step * Q16::step_cols);
      unroll<Vectors>([&](int v) QWREN_INLINE { dots[r][v] = Dot::add(dots[r][v], weights[v], inputs); });
    });
  }
  unroll<Rows, Vectors>([&](int r, int v) QWREN_INLINE {
    float* sum = &sums[r][first + v * Isa::lanes];
    auto scale = M::splat(in[r * row_stride].scale);
    if constexpr (IsWidened) scale *= M::load(weight_scales + first + v * Isa::lanes);
    M::store(sum, Isa::fma(M::to_floats(Dot::widen(dots[r][v])), scale, M::load(sum)));
  });
}

template <class Isa>
void multiply_int16(const ops::Product& product, const Task& task, float (*sums)[strip_rows]) {
  using Dot = typename Isa::Int16Dot;
  const Tensor& weight = product.layer.weight;
  const ConvParams& taps = product.layer.taps;
  const Q16 layout(weight.row_count, weight.column_count);
  const auto* data = static_cast<const uint8_t*>(weight.data);
  const int width = weight.column_count / taps.count;
  const int vector_count = (task.columns.size() + Isa::lanes - 1) / Isa::lanes;
  std::memset(sums, 0, task.rows.size() * sizeof *sums);

  for (int tap = 0; tap < taps.count; ++tap) {
    for (int column = 0; column < width; column += block_size) {
      const Int16WeightBlock block{data + layout.offset(task.columns.begin, tap * width + column) * sizeof(int16_t),
                                   layout.offset(panel_rows, 0) * sizeof(int16_t),
                                   min_int(block_size, width - column) / Q16::step_cols,
                                   static_cast<size_t>(taps.stride)};
      const Int16ActivationBlock* in = task.row<Int16ActivationBlock>(product.in, 0) +
                                       static_cast<size_t>(column / block_size) * product.in.row_count +
                                       task.rows.begin * block.row_stride + tap * taps.dilation;
      for_each_tile<Dot::tile_rows>(task.rows.size(), [&](int row, auto rows) {
        for_each_tile<Dot::tile_vectors>(vector_count, [&](int vector, auto count) {
          multiply_int16_tile<Isa, decltype(rows)::value, count>(block, vector * Isa::lanes,
                                                                 in + row * block.row_stride, sums + row);
        });
      });
    }
  }

  const auto* scales = reinterpret_cast<const float*>(data + layout.scales()) + task.columns.begin;
  for (int row = 0; row < task.rows.size(); ++row) {
    for (int column = 0; column < vector_count * Isa::lanes; column += Isa::lanes) {
      Math<Isa>::store(&sums[row][column], Math<Isa>::load(&sums[row][column]) * Math<Isa>::load(scales + column));
    }
  }
}

}  // namespace
}  // namespace qwren::cpu
