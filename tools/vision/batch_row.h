// One line of a batch's results.
#pragma once

#include "tools/vision/batch_source.h"

namespace qwren::tools {

class ResultRow {
 public:
  enum class Status { complete, incomplete, error };
  enum class FileState { present, missing, replaced };

  explicit ResultRow(const Json& result) { assign_json(result); }
  // Builds a row from the item's names and page, the members of `answer`, and `source`.
  ResultRow(const BatchItem& item, const Json::Object& answer, const ItemSource& source);

  // JSON, with its line feed.
  const std::string& get_line() const { return line_; }
  // As the user spelt them, in the run that made or last moved the row.
  const Pages& get_names() const { return names_; }
  // 0 unless the row is of one page.
  int get_page() const { return page_; }
  // Rows from 0.2.0 and earlier have none.
  const std::optional<ItemSource>& get_source() const { return source_; }
  Status get_status() const { return status_; }
  FileState get_file_state() const { return file_state_; }
  bool needs_review() const { return needs_review_; }
  bool is_duplicate() const { return is_duplicate_; }
  // A batch keeps all its rows in memory, so a row stores only the text, which is several times smaller.
  Json parse_line() const { return Json::parse(line_); }
  // Parses the line. Null if the member is absent.
  Json get_member(std::string_view key) const;
  bool has_same_answer(const ResultRow& other) const;

  void set_names(const Pages& names);
  // The row describes these files as they are now, so its state becomes `present`.
  void set_source(const ItemSource& source);
  void set_file_state(FileState state);
  // Null removes the member.
  void set_member(const std::string& key, const Json& value);

 private:
  void assign_json(const Json& result);

  std::string line_;
  Pages names_;
  int page_ = 0;
  bool needs_review_ = false;
  bool is_duplicate_ = false;
  std::optional<ItemSource> source_;
  Status status_ = Status::complete;
  FileState file_state_ = FileState::present;
};

}  // namespace qwren::tools
