#pragma once

#include <string>
#include <string_view>

namespace qwren {

// Throws, naming the byte offset, unless `text` is well-formed UTF-8.
std::u32string decode_utf8(std::string_view text);

// Throws if `bytes` starts with a UTF-16 byte-order mark, or contains a NUL.
void reject_utf16(std::string_view bytes);

void append_utf8(std::string& text, char32_t code_point);

// Converts ASCII letters only.
std::string to_lower(std::string_view text);

inline bool starts_with(std::string_view text, std::string_view start) { return text.substr(0, start.size()) == start; }
inline bool ends_with(std::string_view text, std::string_view end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
// Whether a byte is the second or a later one of a character.
inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

// Replaces each invalid sequence with U+FFFD.
std::string repair_utf8(std::string_view bytes);

// An incremental UTF-8 decoder. A token may end inside a character, so an incomplete sequence is buffered. Invalid
// sequences become U+FFFD, as in the reference's decoder.
class Utf8Stream {
 public:
  // Reserves capacity for the longest token, so that streaming allocates nothing.
  Utf8Stream() {
    pending_bytes_.reserve(256);
    text_.reserve(512);
  }

  // Both results are valid until the next call.
  const std::string& push(std::string_view bytes);
  const std::string& finish();
  bool has_replaced() const { return has_replaced_; }
  bool has_incomplete_character() const { return !pending_bytes_.empty(); }

 private:
  std::string pending_bytes_, text_;
  bool has_replaced_ = false;
};

}  // namespace qwren
