// NEON with Armv8.6's 8-bit matrix multiplication, as on Jetson Thor.
#pragma once

#include "ggml/cpu/simd/neon_dot.h"

namespace qwren::cpu {
namespace {

struct NeonI8mm : NeonDot {
  static constexpr const char* name = "neon-i8mm";

  // SMMLA multiplies 2 input rows by 2 weight rows, over 8 columns. Every format's codes fit its signed bytes.
  // In `Operand` and `Sum`, `low` is for a vector's first two weight rows, and `high` for the other two.
  struct MatrixDot : DotDefaults<Vectors<4>> {
    using Operand = Halves<Quads>;
    using Sum = Halves<Ints>;
    static constexpr int operand_rows = 2;
    static constexpr int operand_steps = 2;
    static constexpr int tile_rows = 8;
    static constexpr int tile_vectors = 2;
    // A second tile would decode and interleave the weights again.
    static constexpr int min_unpack_row_count = tile_rows + 1;

    static Operand interleave(Quads first_step, Quads second_step) {
      return {Quads(vzip1q_u32(uint32x4_t(first_step), uint32x4_t(second_step))),
              Quads(vzip2q_u32(uint32x4_t(first_step), uint32x4_t(second_step)))};
    }

    // Each half is copied separately, because GCC copies a whole `Operand` through the stack.
    static Operand load_operand(const uint8_t* source) {
      return {load_bits<Quads>(source), load_bits<Quads>(source + sizeof(Quads))};
    }
    static void store_operand(uint8_t* target, Operand weights) {
      store_bits(target, weights.low);
      store_bits(target + sizeof(Quads), weights.high);
    }

    // From an intrinsic, GCC emits a lane load, whose address takes another instruction.
    static Quads load_inputs(const int8_t* first_row, const int8_t* second_row) {
      Quads inputs;
      asm("zip1 %0.2d, %1.2d, %2.2d" : "=w"(inputs) : "w"(vld1_s8(first_row)), "w"(vld1_s8(second_row)));
      return inputs;
    }

    static Sum add(Sum sum, Operand weights, Quads inputs) {
      asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum.low) : "w"(inputs), "w"(weights.low));
      asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum.high) : "w"(inputs), "w"(weights.high));
      return sum;
    }

    // Returns the first input row's sums in `low`, and the second's in `high`.
    static Halves<Ints> widen(Sum sum) {
      return {Ints(vzip1q_u64(uint64x2_t(sum.low), uint64x2_t(sum.high))),
              Ints(vzip2q_u64(uint64x2_t(sum.low), uint64x2_t(sum.high)))};
    }
  };
};

}  // namespace
}  // namespace qwren::cpu
