#include "tools/spreadsheet/csv.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"

namespace qwren::tools {
namespace {

bool is_negative_number(std::string_view text) {
  return text.size() > 1 && text[0] == '-' && text.find_first_not_of("0123456789.,", 1) == std::string::npos;
}

bool is_currency_symbol(char32_t c) {
  const bool is_in_currency_block = c >= U'\u20A0' && c <= U'\u20C0';
  return is_in_currency_block || std::u32string_view(U"$¢£¥฿￥円元원").find(c) != std::u32string_view::npos;
}

// Such as "-$12.40", "-1 234,50 €" or "-12.50 EUR". It has no operator or bracket, and no letter before a digit, so it
// can neither call a function nor refer to a cell.
bool is_negative_amount(const std::string& text) {
  constexpr size_t max_unit_length = 4;  // as in "EUR" and "Lek."
  if (!starts_with(text, "-")) return false;
  const std::u32string rest = decode_utf8(text).substr(1);
  const size_t last_digit = rest.find_last_of(U"0123456789");
  if (last_digit == std::u32string::npos || rest.size() - last_digit > max_unit_length + 2) return false;
  for (size_t index = 0; index < rest.size(); ++index) {
    const char32_t c = rest[index];
    const bool is_numeric = std::u32string_view(U"0123456789.,’ \u00A0\u202F").find(c) != std::u32string_view::npos;
    const bool is_unit = (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == U'ł' || c == U'č' || c == '%';
    if (!is_numeric && !is_currency_symbol(c) && !(is_unit && index > last_digit)) return false;
  }
  return true;
}

std::string decode_windows_1252(std::string_view bytes) {
  constexpr std::u32string_view from_0x80 = U"€\uFFFD‚ƒ„…†‡ˆ‰Š‹Œ\uFFFDŽ\uFFFD\uFFFD‘’“”•–—˜™š›œ\uFFFDžŸ";
  std::string text;
  for (const unsigned char byte : bytes) append_utf8(text, byte >= 0x80 && byte < 0xA0 ? from_0x80[byte - 0x80] : byte);
  return text;
}

// Consumes a first line such as "sep=;", which Excel also accepts in quotes.
std::optional<char> read_separator_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  const bool is_quoted = line.size() > 2 && line.front() == '"' && line.back() == '"';
  const std::string_view directive = is_quoted ? line.substr(1, line.size() - 2) : line;
  if (directive.size() != 5 || to_lower(directive.substr(0, 4)) != "sep=") return std::nullopt;
  text.remove_prefix(line.size());
  return directive[4];
}

// The most frequent separator in the first line that has one and a `file` header.
char detect_csv_separator(std::string_view text) {
  constexpr std::string_view candidates = ",;\t";
  std::string separators;  // of this line
  Cell field;
  bool is_quoted = false, is_header = false;
  for (size_t index = 0; index <= text.size(); ++index) {
    const char c = index < text.size() ? text[index] : '\n';
    const bool ends_line = c == '\r' || c == '\n';
    if (c == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted || (!ends_line && candidates.find(c) == std::string_view::npos)) {
      field.text += c;
    } else {
      is_header = is_header || is_file_header(field);
      field.text.clear();
      if (!ends_line) {
        separators += c;
        continue;
      }
      if (is_header && !separators.empty()) break;
      separators.clear();
      is_header = false;
    }
  }
  return *std::max_element(candidates.begin(), candidates.end(), [&](char a, char b) {
    return std::count(separators.begin(), separators.end(), a) < std::count(separators.begin(), separators.end(), b);
  });
}

// Consumes a quoted string. Returns false if it has no closing quote.
bool read_quoted_field(std::string_view& text, std::string& field) {
  while (true) {
    const size_t end = text.find('"', 1);
    if (end == std::string_view::npos) return false;
    field += text.substr(1, end - 1);
    text.remove_prefix(end + 1);
    if (!starts_with(text, "\"")) return true;
    field += '"';
  }
}

size_t measure_header_width(const Table& table) {
  const auto header = std::find_if(table.rows.begin(), table.rows.end(), has_file_header);
  return header != table.rows.end() ? header->size() : 0;
}

void read_csv_rows(std::string_view text, Table& table) {
  const std::optional<char> declared_separator = read_separator_line(text);
  const char separator = declared_separator ? *declared_separator : detect_csv_separator(text);
  const std::string terminators{separator, '\r', '\n'};
  CellRow row;
  for (size_t cell_count = 1; !text.empty() || !row.empty(); ++cell_count) {
    if (cell_count > Table::max_cell_count) throw_invalid_input("it has more than ", Table::max_cell_count, " cells");
    // Hand-written files have a space after each separator.
    if (!row.empty()) text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    Cell& cell = row.emplace_back();
    const bool is_quoted = starts_with(text, "\"");
    if (is_quoted && !read_quoted_field(text, cell.text)) {
      table.omitted_parts.insert("a field with no closing quote");
      return;
    }
    const size_t size = std::min(text.find_first_of(terminators), text.size());
    cell.text += text.substr(0, size);
    // A number is quoted only if it contains the separator.
    const bool can_be_number = !is_quoted || cell.text.find(separator) != std::string::npos;
    cell.type = can_be_number ? Cell::Type::untyped : Cell::Type::text;
    const bool ends_row = size == text.size() || text[size] != separator;
    if (size == text.size() && row.size() < measure_header_width(table)) {
      table.omitted_parts.insert("a truncated last row");
      return;
    }
    text.remove_prefix(std::min(size + 1, text.size()));
    if (!ends_row) continue;
    if (std::any_of(row.begin(), row.end(), [](const Cell& other) { return !other.text.empty(); }))
      table.rows.push_back(std::move(row));
    row.clear();
  }
}

}  // namespace

// Where Excel splits at semicolons, a quote does not protect what follows one, or a line break.
std::string escape_formulas(const std::string& text, bool is_legacy) {
  if (is_negative_number(text) || (!is_legacy && is_negative_amount(text))) return text;
  std::string escaped;
  bool may_start_cell = true;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = std::string_view(text).substr(i);
    const auto starts_with_sign = [&](std::string_view sign) { return starts_with(rest, sign); };
    constexpr std::string_view signs[] = {"=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"};
    if (may_start_cell && std::any_of(std::begin(signs), std::end(signs), starts_with_sign)) escaped += '\'';
    escaped += rest[0];
    may_start_cell =
        std::string_view(may_start_cell ? ";\t\r\n \"" : ";\t\r\n").find(rest[0]) != std::string_view::npos;
  }
  return escaped;
}

std::string format_csv_row(const CellRow& cells, bool is_legacy) {
  std::string line;
  for (const Cell& cell : cells) {
    if (&cell != &cells.front()) line += ',';
    if (cell.type == Cell::Type::blank || cell.type == Cell::Type::number) {
      line += cell.text;
      continue;
    }
    line += '"';
    for (const char c : escape_formulas(cell.text, is_legacy)) line.append(c == '"' ? 2 : 1, c);
    line += '"';
  }
  return line + "\r\n";
}

Table read_csv(std::string_view bytes) {
  if (starts_with(bytes, "\xFF\xFE") || starts_with(bytes, "\xFE\xFF")) reject_utf16(bytes);
  if (starts_with(bytes, csv_byte_order_mark)) bytes.remove_prefix(csv_byte_order_mark.size());
  Table table;
  if (repair_utf8(bytes) == bytes) {
    read_csv_rows(bytes, table);
  } else {
    table.omitted_parts.insert("an encoding other than UTF-8");
    read_csv_rows(decode_windows_1252(bytes), table);
  }
  return table;
}

}  // namespace qwren::tools
