#include "tools/vision/vision_options.h"

#include <filesystem>

#include "ggml/base/os/paths.h"
#include "ggml/base/utf8.h"
#include "tools/field_flags.h"
#include "tools/vision/batch_results.h"
#include "tools/vision/markdown.h"

namespace qwren::tools {

void VisionOptions::add_to(Flags& flags) {
  constexpr int max_token_count = 1 << 20;
  input.add_to(flags);
  flags.add({'i', "image", "FILE", "an image or a PDF; repeat for several"},
            [this](const std::string& path) { images.push_back(path); });
  flags.add_single({0, "pages", "LIST", "the pages of a PDF or TIFF, such as 1-3,7 (default: all)"},
                   [this](const std::string& text) {
                     page_selection = PageSelection(text);
                     page_selection_text = text;
                   });
  flags.add_switch(0, "per-page", "answer for each page alone", per_page);
  flags.add_switch(0, "ocr", "transcribe each page as Markdown; with --batch, -o DIR/ gets a file for each document",
                   ocr);
  add_field_flags(flags, get_text_fields(), request, {{"schema", &schema_path}, {"prediction", &expected_text_path}});
  flags.add_text({0, "draw", "FILE.png", "write the image with the answer's boxes and points"}, drawing);
  flags.add({0, "batch", "DIR|LIST", "ask the same of every image, and write a line for each; repeat for several"},
            [this](const std::string& path) { batch.push_back(path); });
  flags.add_text({'o', "output", "FILE", "a batch's results, as JSON Lines, .csv or .xlsx; a rerun resumes them"},
                 output);
  flags.add_text({0, "rows", "KEY", "in .csv or .xlsx, write a row for each element of this array"}, rows_field);
  flags.add_single({0, "shard", "K/N", "take only the Kth of N parts of a batch"}, [this](const std::string& part) {
    const size_t slash = part.find('/');
    if (slash == std::string::npos) throw_invalid_input("expected K/N, such as 1/4");
    shard_count = Flags::parse_number_in_range(part.substr(slash + 1), 1, 1 << 20);
    shard = Flags::parse_number_in_range(part.substr(0, slash), 1, shard_count);
  });
  flags.add_number({0, "parallel", "N", "a batch's items in one step (default: up to 8, as memory allows)"}, parallel,
                   1, 256);
  flags.add_text({0, "video", "FILE", "a Y4M video; - is standard input"}, video);
  flags.add_number(
      {0, "video-max-tokens", "N", concat("for all its frames together (default: ", video_max_tokens, ")")},
      video_max_tokens, 1, max_token_count);
  flags.add_number({0, "every", "SECONDS", "answer for each segment of this length in the video"}, every_seconds, 0.01F,
                   1e6F);
  flags.add_switch(0, "live", "let --every skip segments to keep up with a camera", live);
  flags.add_switch(0, "chat", "converse on standard input; /image FILE adds an image", chat);
  flags.add_switch(0, "chunk", "answer -p over each of overlapping windows of the text in -f", chunk);
  flags.add_number({0, "chunk-tokens", "N", "the size of those windows (default: 8192)"}, chunk_tokens, 16,
                   max_token_count);
  run.add_to(flags);
}

std::string VisionOptions::read_prompt() const {
  const bool has_prompt = input.prompt || input.prompt_file;
  if (!has_prompt && ocr) return ocr_prompt;
  if (!has_prompt && schema_path) return "";
  return input.read_text();
}

bool VisionOptions::writes_markdown_files() const {
  std::error_code ignored;
  return ocr && output && (ends_with(*output, "/") || std::filesystem::is_directory(*output, ignored));
}

void VisionOptions::check_usage() const {
  const auto count = [](std::initializer_list<bool> conditions) {
    return std::count(conditions.begin(), conditions.end(), true);
  };
  const auto mode_count = count({!batch.empty(), chat, chunk, every_seconds.has_value()});
  if (mode_count > 1) throw_invalid_input("give only one of --batch, --chat, --chunk and --every");
  if (batch.empty() && (output || shard_count > 1 || parallel))
    throw_invalid_input("-o, --shard and --parallel need --batch");
  if (output && !writes_markdown_files()) check_results_extension(*output);
  if (splits_pages() && batch.empty() && (images.empty() || mode_count > 0 || video || drawing))
    throw_invalid_input("--per-page and --ocr need -i or --batch, and no other mode");
  if (ocr && schema_path) throw_invalid_input("--ocr writes Markdown, so it takes no --schema");
  if (rows_field && !(schema_path && output && is_sheet_path(*output)))
    throw_invalid_input("--rows needs --schema, and -o with .csv or .xlsx");
  if (!batch.empty() && (video || !images.empty()))
    throw_invalid_input("--batch brings its own images, and takes no -i or --video");
  if (every_seconds && !video) throw_invalid_input("--every needs --video");
  if (expected_text_path && request.no_drafts)
    throw_invalid_input("--expect supplies drafts, so it takes no --no-drafts");
  if (live && !every_seconds) throw_invalid_input("--live needs --every");
  if (chunk_tokens && !chunk) throw_invalid_input("--chunk-tokens needs --chunk");
  if (request.top_logprobs > 0 && !run.json && batch.empty()) throw_invalid_input("--logprobs needs --json");
  if (schema_path && (request.ignore_eos || !request.stop.empty()))
    throw_invalid_input("an answer to --schema ends with its value, so it takes no --ignore-eos or --stop");
  if (drawing && (images.size() != 1 || video || mode_count > 0))
    throw_invalid_input("--draw needs one question about one image");
  if (drawing && get_extension(*drawing) != ".png")
    throw_invalid_input(*drawing, ": --draw writes PNG, so the name must end in .png");
  if (std::count(images.begin(), images.end(), "-") + std::count(batch.begin(), batch.end(), "-") +
          count({input.prompt_file == "-", schema_path == "-", expected_text_path == "-", video == "-", chat}) >
      1) {
    throw_invalid_input("only one input can come from standard input");
  }
}

}  // namespace qwren::tools
