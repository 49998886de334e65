// Rows of ActivationBlocks times one strip of a quantised matrix.
//
// A block's dot product is an exact integer, and blocks are added in order. So one row (GEMV) and many rows (GEMM)
// give the same bits, though the first decodes weights in registers and the second unpacks them once for all rows.
#pragma once

#include "ggml/cpu/kernels/int16_product.h"
#include "ggml/cpu/kernels/quantized_tile.h"
#include "ggml/cpu/task.h"

namespace qwren::cpu {
namespace {

template <class Isa, class Weights>
Strip unpack(const Strip& packed, uint8_t* target) {
  using Dot = typename Weights::Dot;
  const int steps = packed.block_count * block_steps;
  Strip unpacked = packed;
  unpacked.codes = target;
  unpacked.panel_bytes = static_cast<size_t>(steps) * step_codes;
  for (int panel = 0; panel < strip_rows / panel_rows; ++panel) {
    const uint8_t* line = packed.codes + panel * packed.panel_bytes;
    for (int block = 0; block < packed.block_count; ++block) {
      __builtin_prefetch(
          packed.scales + (panel + packed.next_panel_distance) * packed.panel_scales + block * panel_rows, 0, 2);
    }
    for (int step = 0; step < steps; step += Weights::group_steps, line += Weights::group_lines * step_codes) {
      unroll<Weights::group_steps / Dot::operand_steps, panel_rows / Isa::lanes>([&](int i, int v) QWREN_INLINE {
        Dot::store_operand(target, Weights::load(line + v * sizeof(typename Isa::Quads), i * Dot::operand_steps));
        target += sizeof(typename Dot::Operand);
      });
    }
  }
  return unpacked;
}

// Sign-extends 8-bit codes. Columns 0 and 2 of each step go to the first half of `target`, and 1 and 3 to the second.
template <class Isa>
QWREN_INLINE inline void widen_codes(const void* codes, size_t code_count, int16_t* target) {
  using Shorts = typename Isa::Shorts;
  for (size_t offset = 0; offset < code_count; offset += sizeof(Shorts)) {
    const auto pairs = load_bits<Shorts>(static_cast<const uint8_t*>(codes) + offset);
    store_bits(target + offset / 2, Shorts(typename Isa::Quads(pairs) << 8) >> 8);
    store_bits(target + (code_count + offset) / 2, pairs >> 8);
  }
}

// One block of Q8 weights, through the 16-bit dot product.
template <class Isa>
void multiply_widened_block(const Strip& strip, const ActivationBlock* in, int row_count, uint8_t* scratch,
                            float (*sums)[strip_rows], Prefetcher& prefetcher) {
  using M = Math<Isa>;
  using Dot = typename Isa::Int16Dot;
  constexpr size_t code_count = PanelLayout<Q8>::block_bytes;
  const Int16WeightBlock weights{scratch, code_count * sizeof(int16_t), block_size / Q16::step_cols, 1};
  float scales[strip_rows];
  for (int panel = 0; panel < strip_rows / panel_rows; ++panel) {
    widen_codes<Isa>(strip.codes + panel * strip.panel_bytes, code_count,
                     reinterpret_cast<int16_t*>(scratch) + panel * code_count);
    for (int i = 0; i < panel_rows; i += Isa::lanes)
      M::store(scales + panel * panel_rows + i, M::load(strip.scales + panel * strip.panel_scales + i));
  }
  for_each_tile<Dot::tile_rows>(row_count, [&](int row, auto rows) {
    constexpr int tile_row_count = decltype(rows)::value;
    Int16ActivationBlock inputs[tile_row_count];
    for (int r = 0; r < tile_row_count; ++r) {
      widen_codes<Isa>(in[row + r].codes, block_size, inputs[r].codes);
      inputs[r].scale = in[row + r].scale;
    }
    prefetcher.prefetch_lines();
    for (int first = 0; first < strip_rows; first += Dot::tile_vectors * Isa::lanes)
      multiply_int16_tile<Isa, tile_row_count, Dot::tile_vectors, true>(weights, first, inputs, sums + row, scales);
  });
}

template <class Isa, class Codec>
void multiply_quantized(const ops::Product& product, const Task& task, float (*sums)[strip_rows]) {
  const Tensor& weight = product.layer.weight;
  const PanelLayout<Codec> layout(weight.row_count, weight.column_count);
  const auto get_strip = [&](int block, int count) {
    const auto* data = static_cast<const uint8_t*>(weight.data);
    const int panel = task.columns.begin / panel_rows;
    return Strip{data + layout.codes(panel, block),
                 layout.codes(1, 0),
                 reinterpret_cast<const BF16*>(data + layout.scales(panel, block)),
                 layout.get_block_index(1, 0) * panel_rows,
                 count,
                 task.thread_count * strip_rows / panel_rows};
  };
  const ActivationBlock* in = task.row<ActivationBlock>(product.in, 0) + task.rows.begin;
  const size_t in_stride = product.in.row_count;
  const int row_count = task.rows.size();
  std::memset(sums, 0, row_count * sizeof *sums);

  using Dot =
      std::conditional_t<Codec::bits == 8, typename Isa::Int8Dot, typename Isa::template LowBitDot<Codec::bits>>;
  using Packed = PackedWeights<Isa, Codec, QuantizedDot<Isa, Dot>>;
  using Unpacked = UnpackedWeights<Packed>;
  Prefetcher prefetcher;
  if (row_count < Packed::Dot::min_unpack_row_count) {
    return multiply_strip<Isa, Packed>(get_strip(0, layout.blocks), in, in_stride, row_count, sums, prefetcher);
  }
  auto& scratch = *static_cast<LinearScratch*>(task.scratch);
  constexpr bool is_widened = Dot::is_slower_than_int16;
  constexpr int run_block_count = LinearScratch::unpacked_block_count / (is_widened ? 2 : 1);
  constexpr int tile_rows = is_widened ? Isa::Int16Dot::tile_rows : Unpacked::tile_rows;
  for (int block = 0; block < layout.blocks; block += run_block_count) {
    const Strip packed = get_strip(block, min_int(run_block_count, layout.blocks - block));
    constexpr size_t run_bytes = run_block_count * PanelLayout<Codec>::block_bytes;
    const bool is_last = block + packed.block_count == layout.blocks;
    const uint8_t* first =
        is_last ? get_strip(0, 0).codes + packed.next_panel_distance * packed.panel_bytes : packed.codes + run_bytes;
    const int prefetch_call_count = row_count / tile_rows * packed.block_count;
    prefetcher = {first, first + run_bytes, packed.panel_bytes,
                  static_cast<int>(run_bytes / step_codes) / prefetch_call_count + 1};
    if constexpr (is_widened) {
      multiply_widened_block<Isa>(packed, in + block * in_stride, row_count, scratch.unpacked, sums, prefetcher);
    } else {
      multiply_strip<Isa, Unpacked>(unpack<Isa, Packed>(packed, scratch.unpacked), in + block * in_stride, in_stride,
                                    row_count, sums, prefetcher);
    }
  }
}

}  // namespace
}  // namespace qwren::cpu
