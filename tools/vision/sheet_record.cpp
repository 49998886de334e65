#include "tools/vision/sheet_record.h"

#include <algorithm>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "tools/spreadsheet/cell_comparison.h"
#include "tools/spreadsheet/xlsx.h"

namespace qwren::tools {
namespace {

// Null if `object` is not an object, or lacks `key`.
const Json& get_member(const Json& object, std::string_view key) {
  static const Json null;
  const Json* member = object.is<Json::Object>() ? object.find(key) : nullptr;
  return member != nullptr ? *member : null;
}

Cell convert_to_cell(const Json& value) {
  if (value.is_null()) return {};
  if (value.is<std::string>()) return {value.as_string(), Cell::Type::text};
  if (value.is<bool>()) return {value.dump(), Cell::Type::boolean};
  return {value.dump(), value.is<int64_t>() || value.is<double>() ? Cell::Type::number : Cell::Type::text};
}

// A string is an ISO date. One that has no serial number stays text.
Cell convert_typed_to_cell(const Json& value) {
  Cell cell = convert_to_cell(value);
  if (value.is<std::string>() && parse_dates(cell.text).size() == 1) cell.type = Cell::Type::date;
  return cell;
}

Json serialize_edit(const Cell& cell) {
  if (cell.text.empty()) return {};
  if (cell.type == Cell::Type::date) return Json::Object{{"date", cell.text}};
  if (cell.type == Cell::Type::boolean) return cell.text == "true";
  if (cell.type == Cell::Type::number) return parse_numbers(cell.text, DecimalMark::point).at(0);
  return cell.text;
}

// Returns whether `text` was too long for a workbook's cell.
bool truncate_cell_text(std::string& text) {
  size_t length = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    if (!is_continuation_byte(text[index])) length += static_cast<unsigned char>(text[index]) >= 0xF0 ? 2 : 1;
    if (length <= max_xlsx_cell_length) continue;
    text.resize(index);
    return true;
  }
  return false;
}

void apply_workbook_limits(CellMap& cells) {
  constexpr size_t max_digit_count = 15;
  bool is_truncated = false;
  for (auto& [id, cell] : cells) {
    is_truncated |= truncate_cell_text(cell.text);
    const bool is_integer = cell.type == Cell::Type::number && cell.text.find_first_of(".e") == std::string::npos;
    if (is_integer && cell.text.size() - (cell.text[0] == '-' ? 1 : 0) > max_digit_count) cell.type = Cell::Type::text;
  }
  if (!is_truncated) return;
  const std::string& error = cells["error"].text;
  std::string note = concat("a cell is truncated to ", max_xlsx_cell_length, " characters; the JSON Lines have it all",
                            error.empty() ? "" : "; ", error);
  truncate_cell_text(note);
  cells["error"] = {note, Cell::Type::text};
}

class RecordBuilder {
 public:
  RecordBuilder(const Json& result, const SheetOptions& options) : result_(result), options_(options) {
    const Json& confidence = get_member(result, "confidence");
    const Json& threshold = get_member(result, "review_below");
    if (confidence.is_null()) return;
    for (const auto& entry : confidence.as_object()) {
      const double probability = entry.second.as_number(0, 1);
      if (least_sure_ == nullptr || probability < least_sure_->second.as_number(0, 1)) least_sure_ = &entry;
      if (!threshold.is_null() && probability < threshold.as_number(0, 1)) doubtful_pointers_.push_back(entry.first);
    }
  }

  void build_rows(SheetRecord& record) const {
    CellMap cells;
    for (const char* key : {"file", "page", "needs_review", "duplicate_of", "file_state"}) {
      if (const Json* member = result_.find(key)) cells[key] = convert_to_cell(*member);
    }
    cells["error"] = convert_to_cell(get_member(result_, result_.find("error") != nullptr ? "error" : "incomplete"));
    if (least_sure_ != nullptr) {
      cells["confidence"] = convert_to_cell(least_sure_->second);
      cells["least_sure"] = {least_sure_->first, Cell::Type::text};
    }
    if (cells.count("duplicate_of") == 0 || cells["duplicate_of"].text.empty()) {
      const Json& value = get_member(result_, options_.has_schema ? "value" : "text");
      if (options_.fields.empty()) add_value(cells, value, "", "");
      for (const std::string& field : options_.fields) {
        const std::string pointer = format_member_pointer(field);
        if (field != options_.rows_field) add_value(cells, get_member(value, field), pointer, pointer);
      }
      add_other_fields(cells, value);
      if (options_.rows_field) add_item_rows(record, cells, get_member(value, *options_.rows_field));
    }
    if (record.rows.empty()) record.rows.push_back({std::move(cells), {}});
  }

 private:
  void add_value(CellMap& cells, const Json& value, const std::string& pointer, const std::string& id_suffix) const {
    const bool is_doubtful = std::any_of(doubtful_pointers_.begin(), doubtful_pointers_.end(), [&](const auto& other) {
      return starts_with(other, pointer) && (other.size() == pointer.size() || other[pointer.size()] == '/');
    });
    const auto add_cell = [&](const std::string& id, Cell cell) {
      cell.is_highlighted = is_doubtful;
      cells[id] = std::move(cell);
    };
    add_cell("value" + id_suffix, convert_to_cell(value));
    const Json* typed = result_.find("typed");
    if (const Json* typed_value = typed != nullptr ? typed->find(pointer) : nullptr)
      add_cell("typed" + id_suffix, convert_typed_to_cell(*typed_value));
  }

  // A schema may allow keys that it does not declare. They share a column, since each row can have its own.
  void add_other_fields(CellMap& cells, const Json& value) const {
    const std::vector<std::string>& fields = options_.fields;
    if (fields.empty() || !value.is<Json::Object>()) return;
    Json::Object others;
    for (const auto& member : value.as_object()) {
      if (std::find(fields.begin(), fields.end(), member.first) == fields.end()) others.push_back(member);
    }
    if (!others.empty()) cells["other_fields"] = convert_to_cell(others);
  }

  void add_item_rows(SheetRecord& record, const CellMap& outer_cells, const Json& items) const {
    const std::string pointer = format_member_pointer(*options_.rows_field);
    if (items.is_null()) return;
    if (!items.is<Json::Array>()) return add_item_row(record, outer_cells, items, pointer);
    for (const Json& item : items.as_array())
      add_item_row(record, outer_cells, item, pointer + "/" + std::to_string(record.rows.size()));
  }

  void add_item_row(SheetRecord& record, CellMap cells, const Json& item, const std::string& pointer) const {
    const std::string id_suffix = format_member_pointer(*options_.rows_field) + "/*";
    cells["item"] = convert_to_cell(record.rows.size() + 1);
    if (item.is<Json::Object>()) {
      for (const auto& [key, member] : item.as_object()) {
        add_value(cells, member, pointer + format_member_pointer(key), id_suffix + format_member_pointer(key));
        record.item_keys.emplace_back(key);
      }
    } else {
      add_value(cells, item, pointer, id_suffix);
      record.item_keys.emplace_back();
    }
    record.rows.push_back({std::move(cells), {}});
  }

  const Json& result_;
  const SheetOptions& options_;
  const Json::Object::value_type* least_sure_ = nullptr;
  std::vector<std::string> doubtful_pointers_;
};

}  // namespace

std::string get_typed_id(const std::string& id) { return starts_with(id, "value") ? "typed" + id.substr(5) : ""; }

std::string format_member_pointer(const std::string& key) {
  std::string pointer = "/";
  for (const char c : key) pointer += c == '~' ? "~0" : c == '/' ? "~1" : std::string(1, c);
  return pointer;
}

Cell SheetRow::get_cell(const std::string& id) const {
  if (const auto edit = edits.find(id); edit != edits.end()) return edit->second;
  const auto text_edit = starts_with(id, "typed") ? edits.find("value" + id.substr(5)) : edits.end();
  if (text_edit == edits.end()) {
    const auto original = cells.find(id);
    return original != cells.end() ? original->second : Cell();
  }
  Cell cell = CellLocale().infer_value(text_edit->second);
  cell.is_highlighted = cell.text.empty() && !text_edit->second.text.empty();
  return cell;
}

SheetRecord::SheetRecord(const Json& result, const SheetOptions& options) {
  RecordBuilder(result, options).build_rows(*this);
  if (options.is_workbook) {
    for (SheetRow& row : rows) apply_workbook_limits(row.cells);
  }
  const Json* edits = result.find("edits");
  if (edits == nullptr) return;
  for (size_t index = 0; index < std::min(edits->as_array().size(), rows.size()); ++index) {
    for (const auto& [id, edit] : edits->as_array()[index].as_object())
      rows[index].edits[id] = edit.is<Json::Object>() ? convert_typed_to_cell(edit["date"]) : convert_to_cell(edit);
  }
}

bool SheetRecord::has_edits() const {
  return std::any_of(rows.begin(), rows.end(), [](const SheetRow& row) { return !row.edits.empty(); });
}

Json SheetRecord::serialize_edits() const {
  if (!has_edits()) return {};
  Json::Array objects;
  for (const SheetRow& row : rows) {
    Json::Object members;
    for (const auto& [id, cell] : row.edits) members.emplace_back(id, serialize_edit(cell));
    objects.emplace_back(std::move(members));
  }
  return objects;
}

}  // namespace qwren::tools
