// Armv8's own NEON: 32 registers of 4 lanes, and no dot product.
#pragma once

#include <arm_neon.h>

#include "ggml/cpu/simd/vectors.h"

namespace qwren::cpu {
namespace {

struct Neon : Vectors<4> {
  static constexpr const char* name = "neon";
  static constexpr int tile_rows = 5;
  static constexpr int tile_vectors = 4;
  static constexpr bool has_byte_shift = true;

  static Floats fma(Floats a, Floats b, Floats c) {
    return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
  }

  static Floats load(const F16* source) { return Floats(vcvt_f32_f16(load_bits<float16x4_t>(source))); }
  static Floats load(const BF16* source) { return Floats(vshll_n_u16(load_bits<uint16x4_t>(source), 16)); }

  static void store(F16* target, Floats values) { store_bits(target, vcvt_f16_f32(float32x4_t(values))); }
  static void store(int16_t* target, Ints values) { store_bits(target, vmovn_s32(int32x4_t(values))); }
  static void store(int8_t* target, Ints values) {
    const int16x4_t shorts = vmovn_s32(int32x4_t(values));
    store_bits(target, vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0));
  }

  // A multiplication doubles its operands' width, so a sum takes two registers: one for each two lanes.
  template <class Half>
  struct Halves {
    Half low, high;
  };

  // The multiply-adds are in assembly, because GCC otherwise copies halves of registers about, and spills.
  template <int Bits>
  struct LowBitDot : DotDefaults<Vectors<4>> {
    using Sum = Halves<int16x8_t>;
    static constexpr int tile_rows = 4;
    static constexpr int tile_vectors = 2;
    static constexpr int steps = 256 >> Bits;  // steps * highest code * 127 fits 16 bits.

    static Sum add(Sum sum, Quads weights, Quads inputs) {
      asm("smlal %0.8h, %1.8b, %2.8b" : "+w"(sum.low) : "w"(weights), "w"(inputs));
      asm("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(sum.high) : "w"(weights), "w"(inputs));
      return sum;
    }
    static Ints widen(Sum sum) { return Ints(vpaddq_s32(vpaddlq_s16(sum.low), vpaddlq_s16(sum.high))); }
  };

  struct Int16Dot : DotDefaults<Vectors<4>> {
    using Sum = Halves<int32x4_t>;
    static constexpr int tile_rows = 3;
    static constexpr int tile_vectors = 4;

    static Sum add(Sum sum, Quads weights, Quads inputs) {
      asm("smlal %0.4s, %1.4h, %2.4h" : "+w"(sum.low) : "w"(weights), "w"(inputs));
      asm("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sum.high) : "w"(weights), "w"(inputs));
      return sum;
    }
    static Ints widen(Sum sum) { return Ints(vpaddq_s32(sum.low, sum.high)); }
  };

  struct Int8Dot : Int16Dot {
    static constexpr int tile_rows = 5;
    static constexpr int tile_vectors = 2;

    static Sum add(Sum sum, Quads weights, Quads inputs) {
      int16x8_t low, high;
      asm("smull %2.8h, %4.8b, %5.8b\n\tsmull2 %3.8h, %4.16b, %5.16b\n\tsadalp %0.4s, %2.8h\n\tsadalp %1.4s, %3.8h"
          : "+w"(sum.low), "+w"(sum.high), "=&w"(low), "=&w"(high)
          : "w"(weights), "w"(inputs));
      return sum;
    }
  };
};

}  // namespace
}  // namespace qwren::cpu
