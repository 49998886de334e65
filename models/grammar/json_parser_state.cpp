#include "models/grammar/json_parser_state.h"

#include <utility>

#include "ggml/base/json.h"

namespace qwren::schema {

bool JsonParserState::push(std::string_view bytes, double probability) {
  // The token after a number contributes to its probability too, since it could have been another digit.
  const bool is_value_open = token_kind_ == TokenKind::string || token_kind_ == TokenKind::bare_value;
  const size_t first_field = fields_.size() - (is_value_open ? 1 : 0);
  duplicate_item_offsets_.clear();
  for (size_t offset = 0; offset < bytes.size(); ++offset) {
    const char byte = bytes[offset];
    const bool is_in_string = token_kind_ == TokenKind::key || token_kind_ == TokenKind::string;
    const bool is_valid = is_in_string ? push_in_string(byte, offset) : push_structural(byte);
    if (!is_valid) return false;
  }
  for (size_t field = first_field; field < fields_.size(); ++field) fields_[field].probability *= probability;
  return true;
}

bool JsonParserState::push_in_string(char byte, size_t offset) {
  const bool is_key = token_kind_ == TokenKind::key;
  const bool is_item = tracks_items_ && !levels_.empty() && !levels_.back().is_object;
  if (is_key || is_item) string_text_ += byte;
  const bool was_escaped = is_escaped_;
  is_escaped_ = !was_escaped && byte == '\\';
  if (was_escaped || byte != '"') return true;
  token_kind_ = TokenKind::none;
  if (is_item && !levels_.back().keys.insert(Json::parse(string_text_).as_string()).second)
    duplicate_item_offsets_.push_back(offset);
  if (!is_key) return true;
  levels_.back().key = Json::parse(string_text_).as_string();
  return levels_.back().keys.insert(levels_.back().key).second;
}

bool JsonParserState::push_structural(char byte) {
  if (token_kind_ == TokenKind::bare_value && std::string_view(" \t\n,]}").find(byte) == std::string_view::npos)
    return true;
  token_kind_ = TokenKind::none;
  if (byte == ' ' || byte == '\t' || byte == '\n') {
    whitespace_ += byte;
    return true;
  }
  const char previous_byte = std::exchange(last_byte_, byte);
  whitespace_by_context_[{previous_byte, byte}] = std::exchange(whitespace_, {});
  if (byte == '"') string_text_ = byte;
  if (byte == '{' || byte == '[') {
    levels_.push_back({byte == '{'});
  } else if (byte == '}' || byte == ']') {
    levels_.pop_back();
  } else if (byte == ',') {
    ++levels_.back().index;
  } else if (byte == '"' && previous_byte != ':' && !levels_.empty() && levels_.back().is_object) {
    token_kind_ = TokenKind::key;
  } else if (byte != ':') {
    begin_value(byte == '"' ? TokenKind::string : TokenKind::bare_value);
  }
  return levels_.size() < Json::max_depth - 4;  // The result that wraps this value must still parse.
}

void JsonParserState::begin_value(TokenKind kind) {
  token_kind_ = kind;
  std::string pointer;
  for (const Level& level : levels_) {
    pointer += '/';
    for (const char c : level.is_object ? level.key : std::to_string(level.index)) {
      if (c == '~') {
        pointer += "~0";
      } else if (c == '/') {
        pointer += "~1";
      } else {
        pointer += c;
      }
    }
  }
  fields_.push_back({pointer, 1});
}

std::optional<JsonParserState::PendingString> JsonParserState::get_pending_string() const {
  if (levels_.empty()) return std::nullopt;
  const Level& level = levels_.back();
  if (last_byte_ == ',') return PendingString{"", level.is_object, &level.keys};
  const bool is_item = token_kind_ == TokenKind::string && tracks_items_ && !level.is_object;
  if (token_kind_ != TokenKind::key && !is_item) return std::nullopt;
  return PendingString{string_text_, level.is_object, &level.keys};
}

std::string JsonParserState::predict_whitespace(char previous_byte, char next_byte) const {
  if (const auto observed = whitespace_by_context_.find({previous_byte, next_byte});
      observed != whitespace_by_context_.end())
    return observed->second;
  const auto first_line = whitespace_by_context_.find({'{', next_byte});
  if (previous_byte == ',' && first_line != whitespace_by_context_.end() && !first_line->second.empty())
    return first_line->second;
  return previous_byte == ',' || previous_byte == ':' ? " " : "";
}

}  // namespace qwren::schema
