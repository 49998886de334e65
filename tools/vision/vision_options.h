#pragma once

#include "models/runtime/request.h"
#include "tools/options.h"

namespace qwren::tools {

struct VisionOptions {
  void add_to(Flags& flags);
  // Throws if the flags contradict each other.
  void check_usage() const;
  // From -p or -f. Otherwise --ocr has its own, and a schema needs none.
  std::string read_prompt() const;
  bool splits_pages() const { return per_page || ocr; }
  // Whether -o is a directory for Markdown files.
  bool writes_markdown_files() const;

  RunOptions run;
  InputOptions input;
  TextRequest request;  // without its messages and its schema
  std::vector<std::string> images;
  std::optional<std::string> schema_path, expected_text_path, video, drawing, output, rows_field;
  std::vector<std::string> batch;
  std::optional<int> chunk_tokens, parallel;
  int video_max_tokens = vl::Video::default_max_tokens;
  std::optional<float> every_seconds;
  int shard = 1, shard_count = 1;
  bool chat = false;
  bool chunk = false;
  bool live = false;
  bool per_page = false;
  bool ocr = false;
  PageSelection page_selection;
  std::optional<std::string> page_selection_text;
};

}  // namespace qwren::tools
