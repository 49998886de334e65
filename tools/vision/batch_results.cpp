#include "tools/vision/batch_results.h"

#include <algorithm>
#include <functional>

#include "ggml/base/error.h"
#include "ggml/base/os/input_file.h"
#include "ggml/base/utf8.h"
#include "tools/console.h"

namespace qwren::tools {
namespace {

// Ignores a truncated last line. `on_result` gets each line's JSON, which saves parsing it again.
std::vector<ResultRow> read_rows(const std::string& path, const BatchSettings& settings,
                                 const std::function<void(const Json&)>& on_result = {}) {
  constexpr size_t max_line_bytes = 256 << 20;
  constexpr std::string_view start = "{\"file\": ";
  std::vector<ResultRow> rows;
  BufferedInput input(path);
  for (int64_t number = 1;; ++number) {
    const std::string line = input.read_line(max_line_bytes);
    if (!starts_with(line, start) && !starts_with(start, line))
      throw_invalid_input(path, ": line ", number, " is not a batch's result; choose another -o");
    if (!ends_with(line, "\n")) return rows;
    run_with_error_context(concat(path, ", line ", number), [&] {
      const Json result = Json::parse(line);
      settings.check_result(result);
      rows.emplace_back(result);
      if (on_result) on_result(result);
    });
  }
}

size_t count_complete_rows(const std::vector<ResultRow>& rows) {
  return std::count_if(rows.begin(), rows.end(),
                       [](const ResultRow& row) { return row.get_status() == ResultRow::Status::complete; });
}

bool is_same_item(const ResultRow& a, const ResultRow& b) {
  if (!a.get_source() || !b.get_source()) return false;
  if (a.get_source()->paths != b.get_source()->paths || a.get_source()->hash != b.get_source()->hash) return false;
  return a.get_page() == b.get_page();
}

}  // namespace

void check_results_extension(const std::string& path) {
  static const std::set<std::string> unsupported{
      ".xlsm", ".xlsb", ".xls", ".ods",  ".numbers", ".tsv",  ".tab",  ".parquet", ".arrow", ".feather", ".avro",
      ".db",   ".sql",  ".xml", ".yaml", ".yml",     ".toml", ".html", ".htm",     ".md",    ".sqlite",  ".pdf",
      ".doc",  ".docx", ".odt", ".rtf",  ".zip",     ".gz",   ".bz2",  ".xz",      ".zst",   ".sqlite3", ".tar",
      ".7z",   ".png",  ".jpg", ".jpeg", ".bmp",     ".gif",  ".tif",  ".tiff",    ".webp",  ".wav"};
  const std::string extension = get_extension(path);
  // JSON Lines are not one JSON value, but results that an earlier version wrote under that name still resume.
  const bool is_new_json = extension == ".json" && is_missing(path);
  if (is_new_json || unsupported.count(extension) > 0)
    throw_invalid_input(path, ": a batch cannot write ", extension,
                        "; give -o a name that ends in .xlsx, .csv or .jsonl");
}

bool is_csv_path(const std::string& path) { return get_extension(path) == ".csv"; }

bool is_workbook_path(const std::string& path) { return get_extension(path) == ".xlsx"; }

bool is_sheet_path(const std::string& path) { return is_csv_path(path) || is_workbook_path(path); }

// A sheet has the same JSON Lines file whether it is named directly or through a link.
std::string get_jsonl_path(const std::string& path) {
  return is_sheet_path(path) ? follow_links(path) + ".jsonl" : path;
}

BatchResults::BatchResults(const std::string& path, const BatchSettings& settings, SheetOptions sheet_options,
                           const BatchItems& batch)
    : settings_(settings), jsonl_file_(get_jsonl_path(path)) {
  const bool has_sheet = is_sheet_path(path);
  sheet_options.is_workbook = is_workbook_path(path);
  std::vector<SheetRecord> records;
  rows_ = read_rows(jsonl_file_.get_path(), settings, [&](const Json& result) {
    if (has_sheet) records.emplace_back(result, sheet_options);
  });
  if (has_sheet) {
    sheet_.emplace(path, sheet_options, rows_, std::move(records));
    recover_staged_rows();
    sheet_->import_edits(rows_, jsonl_file_.get_path());
    // The JSON Lines file contains all the sheet's data, so it gets the same permissions.
    if (jsonl_file_.get_size() == 0) jsonl_file_.copy_permissions_from(sheet_->get_file());
  }
  plan_ = plan_rerun(rows_, batch, jsonl_file_.get_path());
  rewrite_files();
}

// After a kill between the two commits of rewrite_files, the sheet matches the staged JSON Lines.
void BatchResults::recover_staged_rows() {
  if (is_missing(jsonl_file_.get_staging_path()) || sheet_->is_written_from(rows_)) return;
  std::vector<ResultRow> staged_rows = read_rows(jsonl_file_.get_staging_path(), settings_);
  // A staging file that is cut short may match a sheet that lacks its last rows.
  if (!sheet_->is_written_from(staged_rows) || count_complete_rows(staged_rows) < count_complete_rows(rows_)) return;
  rows_ = std::move(staged_rows);
  jsonl_file_.commit_leftover_contents();
}

size_t BatchResults::count_rows(ResultRow::FileState state) const {
  return std::count_if(rows_.begin(), rows_.end(), [&](const ResultRow& row) { return row.get_file_state() == state; });
}

void BatchResults::rewrite_files() {
  std::string lines;
  for (const ResultRow& row : rows_) lines += row.get_line();
  jsonl_file_.stage_contents(std::move(lines));
  if (sheet_) {
    sheet_->stage_rows(rows_);
    sheet_->get_file().commit_contents();  // first, as recover_staged_rows expects
  }
  jsonl_file_.commit_contents();
}

void BatchResults::add_row(const PendingItem& item, ResultRow row) {
  // A saved workbook stays in place until finish(), and after a kill the next run imports it.
  const bool is_merged = sheet_ && !sheet_->is_workbook() && sheet_->merge_saved_file(rows_);
  if (is_merged) rewrite_files();
  bool confirms_legacy_row = false;
  for (const size_t index : item.earlier_rows) {
    ResultRow& earlier = rows_[index];
    if (earlier.get_status() != ResultRow::Status::complete) {
      plan_.obsolete_rows.insert(index);
    } else if (row.get_status() != ResultRow::Status::complete) {
      continue;  // A failed result neither confirms nor replaces the legacy row.
    } else if (earlier.has_same_answer(row)) {
      earlier.set_source(row.get_source().value());
      confirms_legacy_row = true;
    } else {
      earlier.set_file_state(ResultRow::FileState::replaced);
    }
  }
  if (confirms_legacy_row) return;
  row.set_member("setting_hashes", settings_.get_hashes());
  if (sheet_) sheet_->record_options(row);
  jsonl_file_.append(row.get_line());
  rows_.push_back(std::move(row));
  if (!sheet_) return;
  jsonl_file_.sync();  // The sheet must never be ahead of the JSON Lines file.
  if (!sheet_->append_row(rows_.back())) rewrite_files();
}

// Returns false if the row has edits that no retry can take.
bool BatchResults::transfer_edits(size_t obsolete_index) {
  const Json edits = rows_[obsolete_index].get_member("edits");
  if (edits.is_null()) return true;
  for (size_t index = rows_.size(); index-- > 0;) {
    if (plan_.obsolete_rows.count(index) > 0 || !is_same_item(rows_[index], rows_[obsolete_index])) continue;
    if (!rows_[index].get_member("edits").is_null()) return false;
    rows_[index].set_member("edits", edits);
    return true;
  }
  return false;
}

void BatchResults::finish() {
  if (plan_.pending.empty() && plan_.obsolete_rows.empty()) return;  // The constructor has written the files.
  if (sheet_) sheet_->merge_saved_file(rows_);
  std::vector<bool> is_removed(rows_.size());
  for (const size_t index : plan_.obsolete_rows) {
    is_removed[index] = transfer_edits(index);
    if (!is_removed[index]) rows_[index].set_file_state(ResultRow::FileState::replaced);
  }
  std::vector<ResultRow> kept_rows;
  for (size_t index = 0; index < rows_.size(); ++index) {
    if (!is_removed[index]) kept_rows.push_back(std::move(rows_[index]));
  }
  rows_ = std::move(kept_rows);
  plan_.obsolete_rows.clear();
  rewrite_files();
}

}  // namespace qwren::tools
