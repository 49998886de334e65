// An incremental JSON parser for what the grammar does not track: duplicate keys, depth, whitespace and field
// confidence.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace qwren::schema {

struct FieldConfidence {
  std::string pointer;  // RFC 6901
  double probability;   // the product over all tokens that contribute to the value
};

class JsonParserState {
 public:
  explicit JsonParserState(bool tracks_items = false) : tracks_items_(tracks_items) {}

  // Consumes the next token of a text that is valid so far. Returns false if it repeats a key or nests too deeply; the
  // state is then invalid.
  bool push(std::string_view bytes, double probability);

  const std::vector<FieldConfidence>& get_fields() const { return fields_; }
  // With `tracks_items`, the offsets in the last token of the quotes that close a string already in the same array.
  const std::vector<size_t>& get_duplicate_item_offsets() const { return duplicate_item_offsets_; }

  // A key, or with `tracks_items` an array's item, that is incomplete or must follow the last comma.
  struct PendingString {
    std::string_view text;  // as written so far, with its opening quote
    bool is_key;
    const std::set<std::string>* previous_strings;  // of the same object or array
  };
  std::optional<PendingString> get_pending_string() const;

  // The last non-whitespace byte, and the whitespace that follows it.
  char get_last_byte() const { return last_byte_; }
  const std::string& get_whitespace() const { return whitespace_; }
  // Returns the whitespace last seen between these two bytes, or else the conventional whitespace.
  std::string predict_whitespace(char previous_byte, char next_byte) const;

 private:
  enum class TokenKind { none, key, string, bare_value };

  struct Level {
    bool is_object;
    int index = 0;
    std::string key{};
    std::set<std::string> keys{};  // or an array's strings
  };

  bool push_in_string(char byte, size_t offset);
  bool push_structural(char byte);
  void begin_value(TokenKind kind);

  bool tracks_items_;
  std::vector<size_t> duplicate_item_offsets_;
  std::vector<Level> levels_;
  TokenKind token_kind_ = TokenKind::none;
  bool is_escaped_ = false;
  std::string string_text_;
  std::vector<FieldConfidence> fields_;
  char last_byte_ = 0;
  std::string whitespace_;
  std::map<std::pair<char, char>, std::string> whitespace_by_context_;
};

}  // namespace qwren::schema
