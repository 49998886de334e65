#pragma once

#include <cstdint>
#include <string>

namespace qwren {

// The classes of the tokenizer's split pattern: \p{L}, \p{N}, \s and everything else.
enum class CharClass : uint8_t { other, letter, number, space };

CharClass classify(char32_t code_point);

// Normalisation form C (Unicode Standard Annex 15).
std::u32string to_nfc(const std::u32string& text);

}  // namespace qwren
