#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <map>
#include <utility>

#include "ggml/base/error.h"
#include "ggml/base/number_format.h"
#include "ggml/base/utf8.h"
#include "tools/spreadsheet/cell_values.h"
#include "tools/spreadsheet/xlsx.h"
#include "tools/spreadsheet/xlsx_styles.h"
#include "tools/spreadsheet/xml_reader.h"
#include "tools/spreadsheet/zip.h"

namespace qwren::tools {
namespace {

// Decodes _xHHHH_.
std::string unescape_cell_text(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    uint32_t code = 0;
    const bool is_escape = text.size() > 6 && starts_with(text, "_x") && text[6] == '_' &&
                           std::from_chars(&text[2], &text[6], code, 16).ptr == &text[6];
    if (is_escape) {
      append_utf8(result, code);
    } else {
      result += text[0];
    }
    text.remove_prefix(is_escape ? 7 : 1);
  }
  return repair_utf8(result);
}

// The column index of a reference such as AB12.
size_t parse_column_index(std::string_view reference) {
  const size_t letter_count = reference.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ");
  if (letter_count == 0 || letter_count > 3)
    throw_invalid_input("invalid cell reference ", repair_utf8(reference.substr(0, 16)));
  size_t number = 0;
  for (const char letter : reference.substr(0, letter_count)) number = number * 26 + (letter - 'A' + 1);
  return number - 1;
}

class WorkbookReader {
 public:
  explicit WorkbookReader(std::string_view bytes) : zip_(bytes) {}

  Table read_table() {
    const std::string sheet_id = read_workbook();
    std::string sheet_path;
    XmlReader xml(read_part("xl/_rels/workbook.xml.rels"));
    std::map<std::string, std::string> paths_by_type;
    while (xml.read_descendant()) {
      const std::string target = xml.get_attribute("Target"), type = xml.get_attribute("Type");
      const std::string path = starts_with(target, "/") ? target.substr(1) : "xl/" + target;
      if (xml.get_attribute("Id") == sheet_id) sheet_path = path;
      paths_by_type[type.substr(type.rfind('/') + 1)] = path;
    }
    if (paths_by_type.count("styles") > 0) styles_ = parse_xlsx_styles(read_part(paths_by_type["styles"]));
    if (paths_by_type.count("sharedStrings") > 0) read_shared_strings(paths_by_type["sharedStrings"]);
    read_sheet(sheet_path);
    for (const auto& [path, entry] : zip_.get_entries()) {
      if (starts_with(path, "xl/comments")) table_.omitted_parts.insert("comments");
      if (starts_with(path, "xl/drawings/drawing") && !is_empty_part(path, entry))
        table_.omitted_parts.insert("charts or images");
    }
    return std::move(table_);
  }

 private:
  std::string read_part(const std::string& path) const { return zip_.read_entry(path, Table::max_bytes); }

  // LibreOffice adds a drawing that has only a root element.
  bool is_empty_part(const std::string& path, const ZipReader::Entry& entry) const {
    constexpr size_t max_root_bytes = 2048;
    if (entry.size > max_root_bytes) return false;
    XmlReader xml(read_part(path));
    xml.read_descendant();
    return !xml.read_descendant();
  }

  // Returns the relationship ID of the sheet to read.
  std::string read_workbook() {
    std::string sheet_id;
    XmlReader xml(read_part("xl/workbook.xml"));
    while (xml.read_descendant()) {
      if (xml.get_name() == "sheet") {
        if (!sheet_id.empty()) table_.omitted_parts.insert("other sheets");
        if (sheet_id.empty() || xml.get_attribute("name") == xlsx_sheet_name) sheet_id = xml.get_attribute("id");
      } else if (xml.get_name() == "definedName" && !starts_with(xml.get_attribute("name"), "_xlnm.")) {
        table_.omitted_parts.insert("named ranges");
      } else if (xml.get_name() == "workbookPr") {
        const std::string is_1904 = xml.get_attribute("date1904");
        if (is_1904 == "1" || is_1904 == "true") date_offset_ = 1462;
      }
    }
    if (sheet_id.empty()) throw_invalid_input("the workbook has no sheet");
    return sheet_id;
  }

  // Reads an `si` or `is` element.
  std::string read_string(XmlReader& xml) {
    std::string text;
    int run_count = 0;
    for (const int depth = xml.get_depth(); xml.read_descendant(depth);) {
      if (xml.get_name() == "r") {
        ++run_count;
      } else if (xml.get_name() == "t") {
        text += xml.read_text();
      } else if (xml.get_name() == "rPh") {
        xml.read_text();  // A phonetic guide is not part of the value.
      }
    }
    if (run_count > 1) table_.omitted_parts.insert("cell formatting");
    return unescape_cell_text(text);
  }

  void read_shared_strings(const std::string& path) {
    XmlReader xml(read_part(path));
    while (xml.read_descendant()) {
      if (xml.get_name() != "si") continue;
      if (shared_strings_.size() == Table::max_cell_count)
        throw_invalid_input("it has more than ", Table::max_cell_count, " shared strings");
      shared_strings_.push_back(read_string(xml));
    }
  }

  void read_sheet(const std::string& path) {
    static const std::map<std::string_view, const char*> omitted_elements{
        {"mergeCell", "merged cells"},         {"conditionalFormatting", "conditional formatting"},
        {"dataValidation", "data validation"}, {"legacyDrawing", "comments"},
        {"tablePart", "table definitions"},    {"oleObject", "embedded objects"},
        {"sparklineGroup", "charts or images"}};
    XmlReader xml(read_part(path));
    while (xml.read_descendant()) {
      if (xml.get_name() == "row") {
        read_row(xml);
      } else if (xml.get_name() == "hyperlink") {
        if (parse_column_index(xml.get_attribute("ref")) != link_column_) table_.omitted_parts.insert("hyperlinks");
      } else if (const auto element = omitted_elements.find(xml.get_name()); element != omitted_elements.end()) {
        table_.omitted_parts.insert(element->second);
      }
    }
  }

  void read_row(XmlReader& xml) {
    CellRow row;
    size_t next_column = 0;
    for (const int depth = xml.get_depth(); xml.read_descendant(depth);) {
      if (xml.get_name() != "c") continue;
      const std::string reference = xml.get_attribute("r");
      const size_t column = reference.empty() ? next_column : parse_column_index(reference);
      next_column = column + 1;
      const size_t style_index = parse_xlsx_index(xml.get_attribute("s"));
      const XlsxStyle style = style_index < styles_.size() ? styles_[style_index] : XlsxStyle();
      if (style.has_custom_appearance || (style.is_bold && is_below_header_) ||
          (style.is_underlined && column != link_column_)) {
        table_.omitted_parts.insert("cell formatting");
      }
      Cell cell = read_cell(xml, style);
      if (cell.text.empty()) continue;
      if (!is_below_header_ && is_file_header(cell)) link_column_ = column;
      const size_t added_count = std::max(next_column, row.size()) - row.size();
      add_to_totals(added_count, cell.text.size());
      row.resize(row.size() + added_count);
      row[column] = std::move(cell);
    }
    is_below_header_ = is_below_header_ || has_file_header(row);
    if (!row.empty()) table_.rows.push_back(std::move(row));
  }

  // Sparse rows and shared strings let a small file describe a large table.
  void add_to_totals(size_t cell_count, size_t text_bytes) {
    cell_count_ += cell_count;
    text_bytes_ += text_bytes;
    if (cell_count_ > Table::max_cell_count || text_bytes_ > Table::max_bytes) {
      throw_invalid_input("it has more than ", Table::max_cell_count, " cells or ", format_bytes(Table::max_bytes),
                          " of text");
    }
  }

  Cell read_cell(XmlReader& xml, const XlsxStyle& style) {
    const std::string type = xml.get_attribute("t");
    std::string value;
    for (const int depth = xml.get_depth(); xml.read_descendant(depth);) {
      if (xml.get_name() == "v") {
        value = unescape_cell_text(xml.read_text());
      } else if (xml.get_name() == "is") {
        value = read_string(xml);
      } else if (xml.get_name() == "f") {
        const std::string formula = xml.read_text();
        // LibreOffice saves a Boolean as a formula.
        if (formula != "TRUE()" && formula != "FALSE()") table_.omitted_parts.insert("formulas");
      }
    }
    if (value.empty()) return {};
    if (type == "b") return {value == "1" || value == "true" ? "true" : "false", Cell::Type::boolean};
    if (type.empty() || type == "n") return convert_number(value, style);
    if (type != "s") return {value, Cell::Type::text};
    const size_t index = parse_xlsx_index(value);
    if (index >= shared_strings_.size()) throw_invalid_input("shared string ", index, " does not exist");
    return {shared_strings_[index], Cell::Type::text};
  }

  Cell convert_number(const std::string& value, const XlsxStyle& style) {
    const std::vector<double> numbers = parse_numbers(value, DecimalMark::point);
    if (numbers.empty()) return {value, Cell::Type::text};
    const double serial = numbers[0] + date_offset_;
    if (style.is_date && serial == std::floor(serial) && serial >= min_date_serial && serial <= max_date_serial)
      return {extraction::format_iso_date(static_cast<int>(serial)), Cell::Type::date};
    if (style.is_date || style.has_custom_number_format) table_.omitted_parts.insert("number formats");
    return {value, Cell::Type::number};
  }

  const ZipReader zip_;
  std::vector<XlsxStyle> styles_;
  std::vector<std::string> shared_strings_;
  int date_offset_ = 0;
  bool is_below_header_ = false;
  size_t link_column_ = 0, cell_count_ = 0, text_bytes_ = 0;
  Table table_;
};

}  // namespace

Table read_xlsx(std::string_view bytes) { return WorkbookReader(bytes).read_table(); }

}  // namespace qwren::tools
