#include "tools/vision/batch_sheet.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ggml/base/error.h"
#include "ggml/base/numbers.h"
#include "ggml/base/os/input_file.h"
#include "tools/console.h"
#include "tools/spreadsheet/csv.h"
#include "tools/spreadsheet/xlsx.h"

namespace qwren::tools {
namespace {

// `options` with the --rows that `rows` were last written with.
SheetOptions restore_options(SheetOptions options, const std::vector<ResultRow>& rows) {
  if (rows.empty()) return options;
  const Json field = rows.front().get_member("rows");
  options.rows_field = field.is_null() ? std::nullopt : std::optional(field.as_string());
  return options;
}

}  // namespace

BatchSheet::BatchSheet(const std::string& path, const SheetOptions& options, const std::vector<ResultRow>& rows,
                       std::vector<SheetRecord> records)
    : options_(options), file_(path), layout_(options), records_(std::move(records)) {
  for (const ResultRow& row : rows) line_hashes_.push_back(compute_fingerprint(row.get_line()));
}

void BatchSheet::load_records(const std::vector<ResultRow>& rows, const SheetOptions& options) {
  std::unordered_map<int64_t, size_t> cached_indices;
  if (options.rows_field == layout_.get_options().rows_field) {
    for (size_t index = 0; index < line_hashes_.size(); ++index) cached_indices[line_hashes_[index]] = index;
  }
  std::vector<SheetRecord> cached_records = std::exchange(records_, {});
  line_hashes_.clear();
  for (const ResultRow& row : rows) {
    line_hashes_.push_back(compute_fingerprint(row.get_line()));
    const auto cached = cached_indices.extract(line_hashes_.back());
    // From the JSON text, so that a rerun gets the same cells, down to the sign of a zero.
    records_.push_back(cached ? std::move(cached_records[cached.mapped()]) : SheetRecord(row.parse_line(), options));
  }
  layout_ = SheetLayout(options);
  layout_.add_columns(added_ids_);
  for (const SheetRecord& record : records_) layout_.add_columns(record);
}

std::string BatchSheet::format_records(const std::vector<ResultRow>& rows, bool is_legacy) const {
  if (!options_.is_workbook) {
    std::string text = layout_.format_csv_header(is_legacy);
    for (const SheetRecord& record : records_) text += layout_.format_csv_rows(record, is_legacy);
    return text;
  }
  std::vector<std::string> link_paths;
  for (const ResultRow& row : rows) {
    const bool has_file = row.get_source() && row.get_file_state() == ResultRow::FileState::present;
    link_paths.push_back(has_file ? row.get_source()->paths[0] : "");
  }
  return layout_.format_workbook(records_, link_paths);
}

bool BatchSheet::is_written_from(const std::vector<ResultRow>& rows) {
  load_records(rows, restore_options(options_, rows));
  const std::string expected = format_records(rows);
  return file_.get_size() == expected.size() && file_.is_prefix_of(expected);
}

// A killed run leaves a prefix of a CSV file, which may end inside a cell.
bool BatchSheet::is_unedited(const std::vector<ResultRow>& rows, const std::string& jsonl_path) const {
  if (file_.get_size() == 0) return true;
  if (options_.is_workbook) return false;
  for (const bool is_legacy : {false, true}) {
    const std::string expected = format_records(rows, is_legacy);
    if (!file_.is_prefix_of(expected)) continue;
    if (file_.get_size() < expected.size())
      log_message(concat("qwren-vl: ", file_.get_path(), " lacks its last rows; restoring them from ", jsonl_path));
    return true;
  }
  return false;
}

void BatchSheet::import_edits(std::vector<ResultRow>& rows, const std::string& jsonl_path) {
  const SheetOptions options = restore_options(options_, rows);
  load_records(rows, options);
  if (!is_unedited(rows, jsonl_path)) import_changed_file(rows, jsonl_path);
  if (options.rows_field == options_.rows_field) return;
  check_rows_field();
  for (ResultRow& row : rows) record_options(row);
}

// Edits belong to the rows of one layout.
void BatchSheet::check_rows_field() const {
  const std::optional<std::string>& previous = layout_.get_options().rows_field;
  if (previous == options_.rows_field) return;
  if (std::none_of(records_.begin(), records_.end(), [](const SheetRecord& record) { return record.has_edits(); }))
    return;
  throw_invalid_input(file_.get_path(), " has edits, and was made ",
                      previous ? "with --rows " + *previous : "without --rows",
                      "; repeat that command, or choose another -o");
}

SheetImport BatchSheet::read_changes(const std::string& path) {
  const std::string bytes = read_file(path, 2 * Table::max_bytes);
  return import_sheet(options_.is_workbook ? read_xlsx(bytes) : read_csv(bytes), layout_, records_);
}

void BatchSheet::store_changes(const SheetImport& changes, std::vector<ResultRow>& rows) {
  added_ids_ = changes.added_ids;
  for (const size_t index : changes.changed_records) rows[index].set_member("edits", records_[index].serialize_edits());
  if (changes.changed_cell_count > 0)
    log_message(concat("qwren-vl: keeping ", changes.changed_cell_count, " edited cell(s) of ", file_.get_path()));
}

bool BatchSheet::merge_saved_file(std::vector<ResultRow>& rows) {
  const std::optional<std::string> backup_path = file_.restore_if_modified();
  if (!backup_path) return false;
  load_records(rows, options_);
  SheetImport changes;
  try {
    changes = read_changes(*backup_path);
  } catch (const Error& error) {
    if (error.get_kind() != Error::Kind::invalid_input) throw;
    log_message(concat("qwren-vl: the edits in ", *backup_path, " are not applied: ", error.what()));
    return false;
  }
  store_changes(changes, rows);
  if (!changes.omitted_parts.empty()) {
    log_message(concat("qwren-vl: ", *backup_path, " has content that cannot be carried over (",
                       join_strings(changes.omitted_parts, "; "), ")"));
  }
  return true;
}

void BatchSheet::import_changed_file(std::vector<ResultRow>& rows, const std::string& jsonl_path) {
  const std::string& path = file_.get_path();
  SheetImport changes;
  try {
    changes = read_changes(path);
  } catch (const Error& error) {
    if (error.get_kind() != Error::Kind::invalid_input) throw;
    throw_invalid_input(path, " cannot be matched with ", jsonl_path, ": ", error.what(),
                        "; correct it, move it away, or choose another -o");
  }
  check_rows_field();
  store_changes(changes, rows);
  if (changes.missing_row_count > 0)
    log_message(
        concat("qwren-vl: ", path, " lacks ", changes.missing_row_count, " row(s); restoring them from ", jsonl_path));
  if (!changes.missing_columns.empty()) {
    log_message(concat("qwren-vl: ", path, " lacks the column(s) ", join_strings(changes.missing_columns, ", "),
                       "; restoring them from ", jsonl_path));
  }
  if (changes.omitted_parts.empty()) return;
  const std::string backup_path = file_.write_backup();
  log_message(concat("qwren-vl: ", path, " has content that cannot be carried over (",
                     join_strings(changes.omitted_parts, "; "), "); the edited version is ", backup_path));
}

void BatchSheet::record_options(ResultRow& row) const {
  row.set_member("rows", options_.rows_field ? Json(*options_.rows_field) : Json());
}

void BatchSheet::stage_rows(const std::vector<ResultRow>& rows) {
  load_records(rows, options_);
  file_.stage_contents(format_records(rows));
}

bool BatchSheet::append_row(const ResultRow& row) {
  if (options_.is_workbook) return true;
  const SheetRecord record(row.parse_line(), options_);
  if (layout_.add_columns(record)) return false;
  file_.append(layout_.format_csv_rows(record));
  return true;
}

}  // namespace qwren::tools
