// How numbers are stored. docs/file-format.md draws the same layouts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "ggml/base/numbers.h"

namespace qwren {

enum class Format { f32, f16, bf16, q8, q6, q5, q4, q16, i32, u8 };

const char* get_format_name(Format format);
Format parse_format(std::string_view name);

constexpr bool is_float(Format format) {
  return format == Format::f32 || format == Format::f16 || format == Format::bf16;
}
// The formats of smoothed, Hadamard-rotated blocks. Q16 is precise enough to need neither transform.
constexpr bool is_quantized(Format format) { return format >= Format::q8 && format <= Format::q4; }

// The bytes that a matrix takes, padding and scales included.
size_t get_storage_bytes(Format format, int row_count, int column_count);

struct F16 {
  uint16_t bits;
};
struct BF16 {
  uint16_t bits;
};

float to_float(F16 value);
inline float to_float(BF16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }
// Both round to the nearest value, and ties to even.
F16 to_f16(float value);
BF16 to_bf16(float value);

// A quantised matrix is cut into panels of 16 rows, and each panel into blocks of 128 columns. A block holds 32 steps;
// a step is 4 neighbouring columns of all 16 rows, which is what one 512-bit integer dot product consumes.
constexpr int block_size = 128;
constexpr int panel_rows = 16;
constexpr int step_cols = 4;
constexpr int block_steps = block_size / step_cols;
constexpr int step_codes = panel_rows * step_cols;
// Rows are padded to whole strips, the unit of work of a matrix product.
constexpr int strip_rows = 4 * panel_rows;

// A weight is scale * (code - zero). Codes lie in lines of 64 bytes, and a group of steps fills whole lines.
struct Q8 {
  static constexpr int bits = 8;
  static constexpr int group_steps = 1;
  static constexpr int lowest_code = -127;
  static constexpr int highest_code = 127;
  static constexpr float zero = 0;

  static constexpr int offset(int row, int column) {
    return column / step_cols * step_codes + row * step_cols + column % step_cols;
  }
  static constexpr int get(const uint8_t* block, int row, int column) {
    return static_cast<int8_t>(block[offset(row, column)]);
  }
  static void put(uint8_t* block, int row, int column, int code) {
    block[offset(row, column)] = static_cast<uint8_t>(code);
  }
};

// Two steps share a line of low nibbles, the even one below. Any further bits of a group follow in one line, the first
// step's lowest. The grid has no zero, so it is symmetric.
template <int Bits>
struct LowBitFormat {
  static constexpr int bits = Bits;
  static constexpr int high_bits = Bits - 4;
  static constexpr int group_steps = Bits == 4 ? 2 : 8 / high_bits;
  static constexpr int lowest_code = 0;
  static constexpr int highest_code = (1 << Bits) - 1;
  static constexpr float zero = highest_code / 2.0F;

  // Within a group, the line and the bit at which a step's low and high parts start.
  static constexpr int get_low_line(int step) { return step / 2; }
  static constexpr int get_low_shift(int step) { return step % 2 * 4; }
  static constexpr int high_line = group_steps / 2;
  static constexpr int get_high_shift(int step) { return step * high_bits; }

  // In the first line of the column's group.
  static constexpr int offset(int row, int column) {
    return column / (group_steps * step_cols) * (group_steps * Bits / 8 * step_codes) + row * step_cols +
           column % step_cols;
  }

  static constexpr int get(const uint8_t* block, int row, int column) {
    const uint8_t* bytes = block + offset(row, column);
    const int step = column / step_cols % group_steps;
    const int low = bytes[get_low_line(step) * step_codes] >> get_low_shift(step) & 15;
    return Bits == 4 ? low : (low | bytes[high_line * step_codes] >> get_high_shift(step) << 4) & highest_code;
  }

  // One step's codes, each in its byte. line(i) gives 32-bit words of the group's ith line.
  template <class Line>
  [[gnu::always_inline]] static constexpr auto unpack(const Line& line, int step) {
    const auto low = line(get_low_line(step)) >> get_low_shift(step) & 0x0F0F0F0FU;
    if (Bits == 4) return low;
    const int shift = get_high_shift(step) - 4;
    const auto high = shift < 0 ? line(high_line) << -shift : line(high_line) >> shift;
    return low | (high & (highest_code & ~15U) * 0x01010101U);
  }

  // The block must start as zeros.
  static void put(uint8_t* block, int row, int column, int code) {
    uint8_t* bytes = block + offset(row, column);
    const int step = column / step_cols % group_steps;
    bytes[get_low_line(step) * step_codes] |= static_cast<uint8_t>((code & 15) << get_low_shift(step));
    if (Bits > 4) bytes[high_line * step_codes] |= static_cast<uint8_t>(code >> 4 << get_high_shift(step));
  }
};

using Q4 = LowBitFormat<4>;
using Q5 = LowBitFormat<5>;
using Q6 = LowBitFormat<6>;

// Calls body(Codec{}) for a quantised format.
template <class Body>
constexpr auto dispatch_format(Format format, const Body& body) {
  switch (format) {
    case Format::q4: return body(Q4{});
    case Format::q5: return body(Q5{});
    case Format::q6: return body(Q6{});
    default: return body(Q8{});
  }
}

// Byte offsets into a quantised matrix: the codes of every panel come first, then one BF16 scale per row and block.
template <class Codec>
struct PanelLayout {
  static constexpr size_t block_bytes = size_t{panel_rows} * block_size * Codec::bits / 8;

  constexpr PanelLayout(int row_count, int column_count)
      : panels(round_up(row_count, strip_rows) / panel_rows), blocks(ceil_div(column_count, block_size)) {}

  constexpr size_t get_block_index(int panel, int block) const { return static_cast<size_t>(panel) * blocks + block; }
  constexpr size_t codes(int panel, int block) const { return get_block_index(panel, block) * block_bytes; }
  constexpr size_t scales(int panel, int block) const {
    return codes(panels, 0) + get_block_index(panel, block) * panel_rows * sizeof(BF16);
  }
  constexpr size_t bytes() const { return scales(panels, 0); }

  int panels;
  int blocks;
};

// One input block for a quantised matrix: smoothed, Hadamard-rotated and rounded to 8 bits.
// A matrix of these is ordered by block, then by row.
struct ActivationBlock {
  int8_t codes[block_size];
  float scale;
  float code_sum;  // For the weights' zero-point correction.
  // Whether the dot product with any 4-bit codes fits 16 bits, term by term, when the first two columns of every step
  // are summed apart from the last two. It rarely fails, unless one outlier fills a block.
  bool has_headroom;
};

// 16-bit integers, for the codec's convolutions. A panel has a line of 64 bytes for each pair of columns, and one float
// scale for each row follows the last panel. Each block of 128 codes, here and in the input, has an L2 norm of at most
// `max_block_norm`, so by the Cauchy-Schwarz inequality the dot product of two blocks fits 32 bits.
struct Q16 {
  static constexpr int step_cols = 2;
  static constexpr float max_block_norm = 32767;

  constexpr Q16(int row_count, int column_count)
      : panels(ceil_div(row_count, panel_rows)), steps(ceil_div(column_count, step_cols)) {}

  // In codes, from the first.
  constexpr size_t offset(int row, int column) const {
    const size_t line = static_cast<size_t>(row / panel_rows) * steps + column / step_cols;
    return (line * panel_rows + row % panel_rows) * step_cols + column % step_cols;
  }
  // In bytes.
  constexpr size_t scales() const { return offset(panels * panel_rows, 0) * sizeof(int16_t); }
  constexpr size_t bytes() const { return scales() + sizeof(float) * panels * panel_rows; }

  int panels;
  int steps;
};

// One block of one row, as a Q16 matrix reads it. A matrix of these is ordered by block, then by row.
struct Int16ActivationBlock {
  int16_t codes[block_size];
  float scale;
};

}  // namespace qwren
