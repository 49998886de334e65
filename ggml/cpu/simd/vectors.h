// The vector types that instruction sets are described in. GCC and Clang give them arithmetic and comparisons.
//
// Everything under simd/ and kernels/ that is compiled per instruction set has internal linkage. Otherwise the linker
// could keep the AVX-512 copy of a function for every caller.
#pragma once

#include <cstring>
#include <type_traits>

#include "ggml/formats.h"

namespace qwren::cpu {
namespace {

template <int Lanes>
struct Vectors {
  static constexpr int lanes = Lanes;

  // GCC ignores a vector size that depends on a template parameter in an alias declaration.
  // NOLINTBEGIN(modernize-use-using)
  typedef float Floats __attribute__((vector_size(4 * Lanes)));
  typedef int16_t Shorts __attribute__((vector_size(4 * Lanes)));
  typedef int32_t Ints __attribute__((vector_size(4 * Lanes)));
  typedef uint32_t Quads __attribute__((vector_size(4 * Lanes)));  // Four codes in each lane.
  typedef uint8_t Bytes __attribute__((vector_size(4 * Lanes)));
  // NOLINTEND(modernize-use-using)

  static constexpr bool has_byte_shift = false;
  // An optional dot product for every quantised format, which takes several input rows in one instruction.
  using MatrixDot = void;
};

template <class Vector>
Vector load_bits(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
void store_bits(void* target, Vector vector) {
  std::memcpy(target, &vector, sizeof vector);
}

// An instruction set has three dot products: for unsigned low-bit weights, for 8-bit ones and for 16-bit ones. Each
// lane of `add` multiplies four bytes of weights by four bytes of signed inputs, and adds them to a sum. These are the
// defaults for the other members.
template <class Set>
struct DotDefaults {
  using Sum = typename Set::Ints;
  using Operand = typename Set::Quads;  // The weights of one call of `add`.

  // How many input rows and steps one call of `add` covers: 1 or 2.
  static constexpr int operand_rows = 1;
  static constexpr int operand_steps = 1;
  // From this many input rows, weights are decoded once into scratch memory, instead of in each tile.
  static constexpr int min_unpack_row_count = 25;
  // How many calls of `add` a sum can take before `widen` must turn it into 32 bits.
  static constexpr int steps = block_steps;
  // What `prepare` adds to each code.
  static constexpr float code_offset = 0;
  // Whether a GEMM should widen its 8-bit operands, and use the 16-bit dot product.
  static constexpr bool is_slower_than_int16 = false;

  static typename Set::Quads prepare(typename Set::Quads codes) { return codes; }
  static Operand load_operand(const uint8_t* source) { return load_bits<Operand>(source); }
  static void store_operand(uint8_t* target, Operand weights) { store_bits(target, weights); }
  static typename Set::Quads load_inputs(const void* codes) {
    return typename Set::Quads{} + load_bits<uint32_t>(codes);
  }
  static typename Set::Ints widen(typename Set::Ints sum) { return sum; }
};

// Adapts signed 8-bit weights to an instruction that requires unsigned ones.
template <class UnsignedDot>
struct OffsetDot : UnsignedDot {
  static constexpr float code_offset = 128;

  template <class Quads>
  static Quads prepare(Quads codes) {
    return codes ^ 0x80808080U;
  }
};

// The dot product for quantised weights: the set's `MatrixDot` if it has one, or else `Dot`.
template <class Isa, class Dot>
using QuantizedDot = std::conditional_t<std::is_void_v<typename Isa::MatrixDot>, Dot, typename Isa::MatrixDot>;

}  // namespace
}  // namespace qwren::cpu
