// The CSV file or workbook of a batch. It is derived from the results, except for what the user has changed in it.
#pragma once

#include "tools/vision/batch_file.h"
#include "tools/vision/batch_row.h"
#include "tools/vision/sheet_import.h"

namespace qwren::tools {

class BatchSheet {
 public:
  // `records` are those of `rows`, under `options`.
  BatchSheet(const std::string& path, const SheetOptions& options, const std::vector<ResultRow>& rows,
             std::vector<SheetRecord> records);

  ResultFile& get_file() { return file_; }
  bool is_workbook() const { return options_.is_workbook; }

  // Whether the file is exactly what `rows` give.
  bool is_written_from(const std::vector<ResultRow>& rows);
  // Stores the user's changes in the `edits` of `rows`, and copies the file if it holds anything else. Throws, and
  // changes no file, if it is unreadable or belongs to other results.
  void import_edits(std::vector<ResultRow>& rows, const std::string& jsonl_path);
  // If the file was saved during the run, keeps that version under another name and stores its changes in `rows`.
  // Returns whether it did.
  bool merge_saved_file(std::vector<ResultRow>& rows);
  // Marks `row` as shown with this run's --rows.
  void record_options(ResultRow& row) const;

  void stage_rows(const std::vector<ResultRow>& rows);
  // Returns false, and writes nothing, if `row` needs a new column. A workbook is only written by stage_rows.
  bool append_row(const ResultRow& row);

 private:
  void load_records(const std::vector<ResultRow>& rows, const SheetOptions& options);
  void check_rows_field() const;
  std::string format_records(const std::vector<ResultRow>& rows, bool is_legacy = false) const;
  bool is_unedited(const std::vector<ResultRow>& rows, const std::string& jsonl_path) const;
  SheetImport read_changes(const std::string& path);
  void store_changes(const SheetImport& changes, std::vector<ResultRow>& rows);
  void import_changed_file(std::vector<ResultRow>& rows, const std::string& jsonl_path);

  const SheetOptions options_;
  ResultFile file_;
  SheetLayout layout_;
  std::vector<std::string> added_ids_;  // as in the file that the run started with, where a column may be empty
  // Parsing dominates the cost of a rewrite, so a record is kept until its line changes.
  std::vector<SheetRecord> records_;
  std::vector<int64_t> line_hashes_;
};

}  // namespace qwren::tools
