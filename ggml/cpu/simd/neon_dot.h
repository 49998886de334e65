// NEON with Armv8.2's dot product, as on Jetson Orin and Apple silicon.
#pragma once

#include "ggml/cpu/simd/neon.h"

namespace qwren::cpu {
namespace {

struct NeonDot : Neon {
  static constexpr const char* name = "neon-dot";

  struct Int8Dot : DotDefaults<Vectors<4>> {
    static constexpr int tile_rows = 5;
    static constexpr int tile_vectors = 4;

    using StepCodes = char[step_cols];

    // Only the first lane is loaded and read: a broadcasting load would occupy a vector unit.
    static Quads load_inputs(const void* codes) {
      Quads loaded;
      asm("ldr %s0, %1" : "=w"(loaded) : "m"(*static_cast<const StepCodes*>(codes)));
      return loaded;
    }

    static Ints add(Ints sum, Quads weights, Quads inputs) {
      asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(weights), "w"(inputs));
      return sum;
    }
  };

  template <int Bits>
  using LowBitDot = Int8Dot;
};

}  // namespace
}  // namespace qwren::cpu
