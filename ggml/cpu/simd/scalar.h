// No intrinsics: runs anywhere, on whatever the compiler makes of four-lane vectors.
#pragma once

#include "ggml/cpu/simd/vectors.h"

namespace qwren::cpu {
namespace {

struct Scalar : Vectors<4> {
  static constexpr const char* name = "scalar";
  static constexpr int tile_rows = 4;
  static constexpr int tile_vectors = 2;

  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  static Floats load(const F16* p) { return Floats{to_float(p[0]), to_float(p[1]), to_float(p[2]), to_float(p[3])}; }
  static Floats load(const BF16* p) { return Floats(Quads{p[0].bits, p[1].bits, p[2].bits, p[3].bits} << 16); }

  static void store(F16* target, Floats values) {
    for (int i = 0; i < lanes; ++i) target[i] = to_f16(values[i]);
  }
  template <class Integer>
  static void store(Integer* target, Ints values) {
    for (int i = 0; i < lanes; ++i) target[i] = static_cast<Integer>(values[i]);
  }

  struct Int8Dot : DotDefaults<Vectors<4>> {
    static constexpr int tile_rows = 4;
    static constexpr int tile_vectors = 2;

    using UnsignedShorts = uint16_t __attribute__((vector_size(16)));

    static Shorts get_even_bytes(Quads quads) { return Shorts(UnsignedShorts(quads) << 8) >> 8; }
    static Shorts get_odd_bytes(Quads quads) { return Shorts(quads) >> 8; }

    // Two products of codes within +-127 fit 16 bits.
    static Ints add(Ints sum, Quads weights, Quads inputs) {
      const auto pairs =
          Quads(get_even_bytes(weights) * get_even_bytes(inputs) + get_odd_bytes(weights) * get_odd_bytes(inputs));
      return sum + (Ints(pairs << 16) >> 16) + (Ints(pairs) >> 16);
    }
  };
  template <int Bits>
  using LowBitDot = Int8Dot;

  struct Int16Dot : Int8Dot {
    static Ints get_low_halves(Quads quads) { return Ints(quads << 16) >> 16; }

    // Unsigned, so that a damaged file's sum wraps.
    static Ints add(Ints sum, Quads weights, Quads inputs) {
      return Ints(Quads(sum) + Quads(get_low_halves(weights) * get_low_halves(inputs)) +
                  Quads((Ints(weights) >> 16) * (Ints(inputs) >> 16)));
    }
  };
};

}  // namespace
}  // namespace qwren::cpu
