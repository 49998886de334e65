#include "ggml/base/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <numeric>
#include <optional>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"

namespace qwren {
namespace {

constexpr std::string_view escape_letters = "\"\\bfnrt/";
constexpr std::string_view escaped_bytes = "\"\\\b\f\n\r\t/";

// Up to 15 digits and their power of ten are exact doubles, so one division rounds correctly (Clinger, 1990).
std::optional<double> parse_short_decimal(std::string_view text) {
  constexpr size_t max_length = 15;
  if (text.size() > max_length) return std::nullopt;
  double digits = 0, divisor = 1;
  bool is_fraction = false;
  for (const char c : text.substr(text[0] == '-' ? 1 : 0)) {
    if (c == '.') {
      is_fraction = true;
      continue;
    }
    if (!is_digit(c)) return std::nullopt;
    digits = 10 * digits + (c - '0');
    if (is_fraction) divisor *= 10;
  }
  return (text[0] == '-' ? -digits : digits) / divisor;
}

// Streams, because strtod follows the host program's locale and GCC 9 has no from_chars for doubles.
std::optional<double> parse_double(std::string_view text) {
  if (const std::optional<double> value = parse_short_decimal(text)) return value;
  TextReader stream{std::string(text)};
  double value = 0;
  if (!(stream >> value)) return std::nullopt;
  return value;
}

std::string format_double(double value) {
  if (!std::isfinite(value)) return "null";
  std::string short_form = concat(std::setprecision(15), value);
  return parse_double(short_form) == value ? short_form : concat(std::setprecision(17), value);
}

// The length of the start of `text` that a string literal holds without escapes.
size_t count_literal_bytes(std::string_view text) {
  const auto needs_escape = [](unsigned char byte) { return byte < 0x20 || byte == '"' || byte == '\\'; };
  return std::find_if(text.begin(), text.end(), needs_escape) - text.begin();
}

void append_quoted(std::string& text, std::string_view value) {
  text += '"';
  while (true) {
    const size_t length = count_literal_bytes(value);
    text += value.substr(0, length);
    if (length == value.size()) break;
    const char byte = value[length];
    if (const size_t escape = escaped_bytes.find(byte); escape != std::string_view::npos) {
      text += {'\\', escape_letters[escape]};
    } else {
      text += concat("\\u", std::hex, std::setw(4), std::setfill('0'), int{byte});
    }
    value.remove_prefix(length + 1);
  }
  text += '"';
}

}  // namespace

class Json::Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Json parse_document() {
    Json result = parse_value("", 1);
    skip_whitespace();
    if (offset_ != text_.size()) throw_expected("the end of the text");
    return result;
  }

 private:
  Json parse_value(const std::string& key, int depth) {
    if (depth > max_depth) throw_invalid_input("JSON is nested more than ", max_depth, " levels deep");
    skip_whitespace();
    Json result;
    if (consume("{")) {
      result = parse_object(depth);
    } else if (consume("[")) {
      result = parse_array(key, depth);
    } else if (consume("\"")) {
      result = parse_string();
    } else if (consume("true")) {
      result = true;
    } else if (consume("false")) {
      result = false;
    } else if (!consume("null")) {
      result = parse_number();
    }
    result.key_ = key;
    return result;
  }

  Object parse_object(int depth) {
    Object members;
    if (consume_after_whitespace("}")) return members;
    do {
      if (!consume_after_whitespace("\"")) throw_expected("a key");
      const std::string key = parse_string();
      if (!consume_after_whitespace(":")) throw_expected("':'");
      members.emplace_back(key, parse_value(key, depth + 1));
    } while (consume_after_whitespace(","));
    if (!consume("}")) throw_expected("',' or '}'");

    return members;
  }

  Array parse_array(const std::string& key, int depth) {
    constexpr size_t max_label_length = 32;  // Every item carries a copy, for error messages.
    const std::string label = key.substr(0, max_label_length);
    Array items;
    if (consume_after_whitespace("]")) return items;
    do {
      items.push_back(parse_value(label, depth + 1));
    } while (consume_after_whitespace(","));
    if (!consume("]")) throw_expected("',' or ']'");
    return items;
  }

  std::string parse_string() {
    std::string result;
    while (!consume("\"")) {
      if (offset_ == text_.size() || static_cast<unsigned char>(text_[offset_]) < 0x20)
        throw_expected("a closing '\"'");
      if (consume("\\u")) {
        append_utf8(result, parse_escaped_code_point());
      } else if (consume("\\")) {
        if (!consume_one_of(escape_letters)) throw_expected("an escape letter");
        result += escaped_bytes[escape_letters.find(text_[offset_ - 1])];
      } else {
        const size_t length = count_literal_bytes(text_.substr(offset_));
        result += text_.substr(offset_, length);
        offset_ += length;
      }
    }
    return result;
  }

  char32_t parse_escaped_code_point() {
    const unsigned high = parse_hex_code_unit();
    if (high < 0xD800 || high > 0xDFFF) return high;
    const unsigned low = high < 0xDC00 && consume("\\u") ? parse_hex_code_unit() : 0;
    if (low < 0xDC00 || low > 0xDFFF) throw_expected("both halves of a surrogate pair");
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
  }

  unsigned parse_hex_code_unit() {
    const std::string_view digits = text_.substr(offset_, 4);
    unsigned unit = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr - digits.data() != 4) {
      throw_expected("four hexadecimal digits");
    }
    offset_ += 4;
    return unit;
  }

  Json parse_number() {
    const size_t start = offset_;
    consume("-");
    if (!consume("0")) consume_digits("a value");
    if (consume(".")) consume_digits("a digit");
    if (consume_one_of("eE")) {
      consume_one_of("+-");
      consume_digits("a digit");
    }
    const char* end = text_.data() + offset_;
    int64_t integer = 0;
    const auto parsed = std::from_chars(text_.data() + start, end, integer);
    if (parsed.ec == std::errc() && parsed.ptr == end) return integer;
    const std::optional<double> real = parse_double(text_.substr(start, offset_ - start));
    if (!real) throw_expected("a number that fits a double");
    return *real;
  }

  void consume_digits(const char* expectation) {
    const size_t start = offset_;
    skip_while(is_digit);
    if (offset_ == start) throw_expected(expectation);
  }

  bool consume(std::string_view literal) {
    if (offset_ == text_.size() || text_[offset_] != literal[0]) return false;
    const bool found = text_.substr(offset_, literal.size()) == literal;
    if (found) offset_ += literal.size();
    return found;
  }

  bool consume_one_of(std::string_view choices) {
    const bool found = offset_ < text_.size() && choices.find(text_[offset_]) != std::string_view::npos;
    if (found) ++offset_;
    return found;
  }

  bool consume_after_whitespace(std::string_view literal) {
    skip_whitespace();
    return consume(literal);
  }

  template <class Predicate>
  void skip_while(Predicate predicate) {
    while (offset_ < text_.size() && predicate(text_[offset_])) ++offset_;
  }

  void skip_whitespace() {
    skip_while([](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  }

  [[noreturn]] void throw_expected(const char* what) const {
    throw_invalid_input("invalid JSON at byte ", offset_, ": expected ", what);
  }

  std::string_view text_;
  size_t offset_ = 0;
};

Json Json::parse(std::string_view text) {
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  if (!std::all_of(text.begin(), text.end(), is_ascii)) decode_utf8(text);
  return Parser(text).parse_document();
}

std::string Json::dump() const {
  std::string text;
  dump_to(text);
  return text;
}

void Json::dump_to(std::string& text) const {
  const char* separator = "";
  if (const auto* members = std::get_if<Object>(&value_)) {
    text += '{';
    for (const auto& [key, member] : *members) {
      text += separator;
      separator = ", ";
      append_quoted(text, key);
      text += ": ";
      member.dump_to(text);
    }
    text += '}';
  } else if (const auto* items = std::get_if<Array>(&value_)) {
    text += '[';
    for (const Json& item : *items) {
      text += separator;
      separator = ", ";
      item.dump_to(text);
    }
    text += ']';
  } else if (const auto* characters = std::get_if<std::string>(&value_)) {
    append_quoted(text, *characters);
  } else if (const auto* real = std::get_if<double>(&value_)) {
    text += format_double(*real);
  } else if (const auto* integer = std::get_if<int64_t>(&value_)) {
    text += std::to_string(*integer);
  } else if (const auto* boolean = std::get_if<bool>(&value_)) {
    text += *boolean ? "true" : "false";
  } else {
    text += "null";
  }
}

std::string Json::describe_key() const { return key_.empty() ? "the JSON value" : '"' + key_ + '"'; }

template <class Type>
const Type& Json::as(const char* expected) const {
  const Type* value = std::get_if<Type>(&value_);
  if (value == nullptr) throw_invalid_input(describe_key(), " must be ", expected);
  return *value;
}

bool Json::as_boolean() const { return as<bool>("true or false"); }
const std::string& Json::as_string() const { return as<std::string>("a string"); }
const Json::Array& Json::as_array() const { return as<Array>("an array"); }
const Json::Object& Json::as_object() const { return as<Object>("an object"); }

int64_t Json::as_integer(int64_t min_value, int64_t max_value) const {
  const int64_t value = as<int64_t>("a whole number");
  if (value < min_value || value > max_value)
    throw_invalid_input(describe_key(), " is ", value, ", outside ", min_value, " to ", max_value);
  return value;
}

double Json::as_number(double min_value, double max_value) const {
  const auto* integer = std::get_if<int64_t>(&value_);
  const double value = integer != nullptr ? static_cast<double>(*integer) : as<double>("a number");
  if (value < min_value || value > max_value)
    throw_invalid_input(describe_key(), " is ", value, ", outside ", min_value, " to ", max_value);
  return value;
}

void Json::index_keys() {
  const Object& members = as_object();
  sorted_member_indices_.resize(members.size());
  std::iota(sorted_member_indices_.begin(), sorted_member_indices_.end(), 0);
  std::sort(sorted_member_indices_.begin(), sorted_member_indices_.end(),
            [&](uint32_t a, uint32_t b) { return members[a].first < members[b].first; });
  const auto duplicate =
      std::adjacent_find(sorted_member_indices_.begin(), sorted_member_indices_.end(),
                         [&](uint32_t a, uint32_t b) { return members[a].first == members[b].first; });
  if (duplicate != sorted_member_indices_.end())
    throw_invalid_input("JSON has the key \"", members[*duplicate].first, "\" twice");
}

const Json* Json::find(std::string_view key) const {
  const Object& members = as_object();
  const auto position = std::partition_point(sorted_member_indices_.begin(), sorted_member_indices_.end(),
                                             [&](uint32_t i) { return members[i].first < key; });
  return position != sorted_member_indices_.end() && members[*position].first == key ? &members[*position].second
                                                                                     : nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  const Json* member = find(key);
  if (member == nullptr) throw_invalid_input(describe_key(), " has no \"", key, "\"");
  return *member;
}

}  // namespace qwren
