// AVX2 with FMA and F16C: 16 registers of 8 lanes.
#pragma once

#include <immintrin.h>

#include "ggml/cpu/simd/vectors.h"

namespace qwren::cpu {
namespace {

struct Avx2 : Vectors<8> {
  static constexpr const char* name = "avx2";
  static constexpr int tile_rows = 6;
  static constexpr int tile_vectors = 2;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static Floats load(const F16* source) { return _mm256_cvtph_ps(load_bits<__m128i>(source)); }
  static Floats load(const BF16* source) {
    return Floats(Quads(_mm256_cvtepu16_epi32(load_bits<__m128i>(source))) << 16);
  }

  static void store(F16* target, Floats values) {
    store_bits(target, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  static __m128i to_shorts(Ints values) {
    return _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)), _mm256_extracti128_si256(__m256i(values), 1));
  }
  static void store(int16_t* target, Ints values) { store_bits(target, to_shorts(values)); }
  static void store(int8_t* target, Ints values) {
    store_bits(target, _mm_cvtsi128_si64(_mm_packs_epi16(to_shorts(values), to_shorts(values))));
  }

  static Ints add_pairs(__m256i shorts) { return Ints(_mm256_madd_epi16(shorts, _mm256_set1_epi16(1))); }

  // With intrinsics, GCC computes all of a tile's products before it adds any, and copies the sums between registers.
  static Ints add_shorts(Ints sum, __m256i terms) {
    asm("vpaddw %1, %0, %0" : "+x"(sum) : "x"(terms));
    return sum;
  }
  static Ints add_ints(Ints sum, __m256i terms) {
    asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(terms));
    return sum;
  }

  template <int Bits>
  struct LowBitDot : DotDefaults<Vectors<8>> {
    static constexpr int tile_rows = 6;
    static constexpr int tile_vectors = 2;
    static constexpr int steps = 128 >> Bits;  // steps * 2 * highest code * 127 fits 16 bits.

    static Ints add(Ints sum, Quads weights, Quads inputs) {
      const __m256i products = _mm256_maddubs_epi16(__m256i(weights), __m256i(inputs));
      if constexpr (Bits == 4) return add_shorts(sum, products);
      // Few steps share a sum, so it pays to let GCC omit the first addition. The barrier prevents spills.
      sum = Ints(_mm256_add_epi16(__m256i(sum), products));
      asm("" : "+x"(sum));
      return sum;
    }
    static Ints widen(Ints sum) { return add_pairs(__m256i(sum)); }
  };

  // vpmaddubsw would saturate on unsigned 8-bit weights, so the inputs' signs move onto the weights.
  struct Int8Dot : DotDefaults<Vectors<8>> {
    static constexpr int tile_rows = 4;
    static constexpr int tile_vectors = 2;
    static constexpr bool is_slower_than_int16 = true;

    static Ints add(Ints sum, Quads weights, Quads inputs) {
      const __m256i signed_weights = _mm256_sign_epi8(__m256i(weights), __m256i(inputs));
      return add_ints(sum, __m256i(add_pairs(_mm256_maddubs_epi16(_mm256_abs_epi8(__m256i(inputs)), signed_weights))));
    }
  };

  struct Int16Dot : DotDefaults<Vectors<8>> {
    static constexpr int tile_rows = 6;
    static constexpr int tile_vectors = 2;

    static Ints add(Ints sum, Quads weights, Quads inputs) {
      return add_ints(sum, _mm256_madd_epi16(__m256i(weights), __m256i(inputs)));
    }
  };
};

}  // namespace
}  // namespace qwren::cpu
