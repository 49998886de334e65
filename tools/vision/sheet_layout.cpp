#include "tools/vision/sheet_layout.h"

#include <algorithm>
#include <utility>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "tools/spreadsheet/csv.h"
#include "tools/spreadsheet/xlsx.h"

namespace qwren::tools {

SheetLayout::SheetLayout(SheetOptions options) : options_(std::move(options)), ids_{"file", "error"} {
  const std::vector<std::string>& fields = options_.fields;
  if (options_.rows_field && std::find(fields.begin(), fields.end(), *options_.rows_field) == fields.end())
    throw_invalid_input("--rows ", *options_.rows_field, ": the schema has no such top-level property");
  if (options_.has_schema) ids_.insert({"confidence", "least_sure"});
  if (options_.rows_field) ids_.insert("item");
  update_columns();
}

void SheetLayout::register_id(const std::string& id) {
  const bool is_new = ids_.insert(id).second;
  if (is_new && starts_with(id, added_id_prefix)) added_ids_.push_back(id);
}

void SheetLayout::add_columns(const std::vector<std::string>& ids) {
  for (const std::string& id : ids) register_id(id);
  update_columns();
}

bool SheetLayout::add_columns(const SheetRecord& record) {
  const size_t column_count = columns_.size(), id_count = ids_.size();
  for (const std::optional<std::string>& key : record.item_keys) {
    if (std::find(item_keys_.begin(), item_keys_.end(), key) == item_keys_.end()) item_keys_.push_back(key);
  }
  for (const SheetRow& row : record.rows) {
    for (const auto& entry : row.cells) register_id(entry.first);
    for (const auto& entry : row.edits) register_id(entry.first);
  }
  if (ids_.size() > id_count) update_columns();
  return columns_.size() > column_count;
}

void SheetLayout::update_columns() {
  std::set<std::string> names{"file", "confidence", "least_sure", "error", "file_state"};
  for (const char* name : {"page", "item", "needs_review", "duplicate_of", "other_fields"}) {
    if (ids_.count(name) > 0) names.insert(name);
  }
  const std::set<std::string> field_names(options_.fields.begin(), options_.fields.end());
  columns_.clear();
  const auto add_built_in = [&](std::initializer_list<const char*> ids) {
    for (const char* id : ids) {
      if (ids_.count(id) > 0) columns_.push_back({id, id});
    }
  };
  // A name that is taken gets a prefix. A top-level field has priority over any name but a built-in one.
  const auto add_unique = [&](const std::string& id, std::string name, const char* prefix, bool is_field) {
    for (; names.count(name) > 0 || (!is_field && field_names.count(name) > 0); is_field = false)
      name.insert(0, prefix);
    names.insert(name);
    columns_.push_back({id, name});
  };
  const auto add_value = [&](const std::string& pointer, const std::string& name, bool is_field) {
    add_unique("value" + pointer, name, "value.", is_field);
    legacy_names_["value" + pointer] = name;
    if (ids_.count("typed" + pointer) > 0) add_unique("typed" + pointer, name + "_value", "typed.", false);
  };
  add_built_in({"file", "page", "item"});
  if (options_.fields.empty()) add_value("", options_.has_schema ? "value" : "text", false);
  for (const std::string& field : options_.fields) {
    const std::string pointer = format_member_pointer(field);
    if (field != options_.rows_field) {
      add_value(pointer, field, true);
      continue;
    }
    for (const std::optional<std::string>& key : item_keys_)
      add_value(pointer + "/*" + (key ? format_member_pointer(*key) : ""), key ? field + "." + *key : field, !key);
  }
  // Up to `error`, the positions are those of 0.2.0.
  add_built_in({"confidence", "least_sure", "error", "needs_review", "duplicate_of", "file_state", "other_fields"});
  for (const std::string& id : added_ids_) add_unique(id, id.substr(added_id_prefix.size()), "added.", false);
}

CellRow SheetLayout::make_header(bool is_legacy) const {
  CellRow cells;
  for (const SheetColumn& column : columns_) {
    const bool has_legacy_name = is_legacy && legacy_names_.count(column.id) > 0;
    cells.push_back({has_legacy_name ? legacy_names_.at(column.id) : column.name, Cell::Type::text});
  }
  return cells;
}

CellRow SheetLayout::make_row(const SheetRow& row) const {
  CellRow cells;
  cells.reserve(columns_.size());
  for (const SheetColumn& column : columns_) cells.push_back(row.get_cell(column.id));
  return cells;
}

std::string SheetLayout::format_csv_header(bool is_legacy) const {
  return concat(csv_byte_order_mark, format_csv_row(make_header(is_legacy), is_legacy));
}

std::string SheetLayout::format_csv_rows(const SheetRecord& record, bool is_legacy) const {
  std::string text;
  for (const SheetRow& row : record.rows) text += format_csv_row(make_row(row), is_legacy);
  return text;
}

std::string SheetLayout::format_workbook(const std::vector<SheetRecord>& records,
                                         const std::vector<std::string>& link_paths) const {
  std::vector<CellRow> rows{make_header(false)};
  std::vector<std::string> row_link_paths{""};
  for (size_t index = 0; index < records.size(); ++index) {
    for (const SheetRow& row : records[index].rows) rows.push_back(make_row(row));
    row_link_paths.resize(rows.size(), link_paths[index]);
  }
  return write_xlsx(rows, row_link_paths);
}

}  // namespace qwren::tools
