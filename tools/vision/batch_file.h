// An append-only results file that is restored if another program modifies it during a run.
#pragma once

#include <memory>
#include <optional>

#include "ggml/base/os/output_file.h"

namespace qwren::tools {

// Locked against a second run. It keeps its contents in memory, because an editor may overwrite the file itself.
class ResultFile {
 public:
  // Creates the file if there is none, and changes nothing in one that exists.
  explicit ResultFile(const std::string& path);

  // The path with symbolic links resolved.
  const std::string& get_path() const { return path_; }
  uint64_t get_size() const { return file_->size(); }
  // Whether the file on disk holds `text`, or only its start.
  bool is_prefix_of(std::string_view text) const;
  void copy_permissions_from(const ResultFile& other) { file_->copy_permissions_from(*other.file_); }
  // Copies the file on disk to a new name, and returns that.
  std::string write_backup() const;
  // Writes the file again if another program has changed it. Returns where that program's version is kept, if it
  // differs. The functions below do this too.
  std::optional<std::string> restore_if_modified();

  // Replaces the contents in two steps, so that several files can all be written before any is renamed.
  void stage_contents(std::string contents);
  void commit_contents();
  // Where the contents remain if a run is killed between those steps.
  std::string get_staging_path() const { return path_ + ".partial"; }
  void commit_leftover_contents();
  void append(std::string_view text);
  void sync() { file_->sync(); }

 private:
  bool is_modified() const;

  const std::string path_;
  std::unique_ptr<OutputFile> file_, staged_file_;
  std::string contents_;
  std::optional<int64_t> signature_;  // after the last write
};

}  // namespace qwren::tools
