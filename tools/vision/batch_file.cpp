#include "tools/vision/batch_file.h"

#include <filesystem>

#include "ggml/base/error.h"
#include "ggml/base/os/input_file.h"
#include "ggml/base/os/paths.h"
#include "ggml/base/utf8.h"
#include "tools/console.h"

namespace qwren::tools {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<OutputFile> open_in_place(const std::string& path) { return std::make_unique<OutputFile>(path, path); }

// results.edited-1.csv, or the next free number.
std::string choose_backup_path(const fs::path& path) {
  for (int number = 1;; ++number) {
    const fs::path backup = fs::path(path).replace_extension(concat(".edited-", number, path.extension().string()));
    if (!fs::exists(fs::symlink_status(backup))) return backup.string();
  }
}

}  // namespace

ResultFile::ResultFile(const std::string& path)
    : path_(follow_links(path)), file_(open_in_place(path_)), signature_(read_file_signature(path_)) {}

bool ResultFile::is_prefix_of(std::string_view text) const {
  InputFile input(path_);
  for (std::string_view chunk = input.read(); !chunk.empty(); chunk = input.read()) {
    if (!starts_with(text, chunk)) return false;
    text.remove_prefix(chunk.size());
  }
  return true;
}

std::string ResultFile::write_backup() const {
  std::string backup_path = choose_backup_path(path_);
  OutputFile backup(backup_path);
  backup.copy_permissions_from(*file_);
  InputFile input(path_);
  for (std::string_view chunk = input.read(); !chunk.empty(); chunk = input.read()) backup.append(chunk);
  backup.commit();
  return backup_path;
}

// The size reveals a write between this process's own write and its reading of the signature.
bool ResultFile::is_modified() const {
  if (!file_->owns_temporary_path()) return true;
  const bool has_other_size = !contents_.empty() && get_size() != contents_.size();
  return has_other_size || read_file_signature(path_) != signature_;
}

std::optional<std::string> ResultFile::restore_if_modified() {
  if (!is_modified()) return std::nullopt;
  if (!file_->owns_temporary_path()) {
    std::unique_ptr<OutputFile> replacement = open_in_place(path_);  // Throws if another run has taken the name.
    if (replacement->size() == 0) replacement->copy_permissions_from(*file_);
    file_ = std::move(replacement);
  }
  std::optional<std::string> backup_path;
  const bool is_edited = !is_prefix_of(contents_);
  if (is_edited || get_size() != contents_.size()) {
    auto restored = std::make_unique<OutputFile>(path_);
    restored->append(contents_);
    std::string message = concat("qwren-vl: ", path_, " was changed or deleted during the run, and has been restored");
    if (is_edited) {
      backup_path = choose_backup_path(path_);
      fs::rename(path_, *backup_path);
      message += "; the edited version is " + *backup_path;
    }
    restored->commit_and_keep_open();
    file_ = std::move(restored);
    log_message(message);
  }
  signature_ = read_file_signature(path_);
  return backup_path;
}

void ResultFile::stage_contents(std::string contents) {
  restore_if_modified();
  contents_ = std::move(contents);
  staged_file_ = std::make_unique<OutputFile>(path_);  // Opening it also removes a killed run's staging file.
  if (get_size() == contents_.size() && is_prefix_of(contents_)) return staged_file_.reset();
  staged_file_->append(contents_);
  staged_file_->sync();
}

void ResultFile::commit_contents() {
  if (!staged_file_) return;
  staged_file_->commit_and_keep_open();
  file_ = std::move(staged_file_);
  signature_ = read_file_signature(path_);
}

void ResultFile::commit_leftover_contents() {
  staged_file_ = std::make_unique<OutputFile>(path_, get_staging_path());
  commit_contents();
}

void ResultFile::append(std::string_view text) {
  restore_if_modified();
  file_->append(text);
  contents_ += text;
  signature_ = read_file_signature(path_);
}

}  // namespace qwren::tools
