#include "tools/vision/session.h"

#include "ggml/base/os/paths.h"
#include "models/runtime/result_json.h"
#include "tools/vision/markdown.h"

namespace qwren::tools {
namespace {

std::string format_timings(const TextResult& result) {
  const auto format_seconds = [](double ms) { return format_decimal(ms / 1000, 2) + " s"; };
  const auto format_rate = [](double tokens, double ms) { return format_decimal(tokens * 1000 / ms, 1) + " tokens/s"; };
  std::string line = "load " + format_seconds(result.load_ms);
  for (const vl::ImageInfo& info : result.image_infos) {
    const bool is_video = info.frame_count > 0;
    line += concat(is_video ? " | video " : " | image ", info.original.width, "x", info.original.height);
    if (info.is_downscaled) {
      line += concat(" shrunk to ", info.resized.width, "x", info.resized.height,
                     is_video ? " (--video-max-tokens)" : " (--image-max-tokens)");
    }
    if (is_video)
      line += concat(", ", info.frame_count, " frames at ", round_to_decimals(info.frames_per_second, 3), " a second");
    line += concat(", ", info.token_count, " tokens");
  }
  if (result.vision_ms > 0) line += " | vision " + format_seconds(result.vision_ms);
  if (result.first_token_ms == 0) return line;
  line +=
      concat(" | prompt ", result.prompt_token_count, " tokens, ",
             result.cached_token_count > 0 ? concat(result.cached_token_count, " cached, ") : "",
             format_rate(result.prompt_token_count - result.cached_token_count, result.prefill_ms), " | first token ",
             format_seconds(result.first_token_ms), " | answer ", result.tokens.size(), " tokens");
  const int decoded_token_count = static_cast<int>(result.tokens.size()) -
                                  (result.status.finish_reason == FinishReason::stop && !result.value ? 0 : 1);
  return decoded_token_count > 0 ? line + ", " + format_rate(decoded_token_count, result.decode_ms) : line;
}

ModelOptions make_model_options(const VisionOptions& options) {
  constexpr size_t conversation_bytes = size_t{1} << 30;
  constexpr size_t shared_start_bytes = size_t{128} << 20;  // for the images that begin every window or segment
  ModelOptions model_options;
  model_options.prefix_cache_bytes = 0;
  if (options.chunk || options.every_seconds) model_options.prefix_cache_bytes = shared_start_bytes;
  if (options.chat) model_options.prefix_cache_bytes = conversation_bytes;
  return model_options;
}

}  // namespace

Session::Session(const VisionOptions& vision_options)
    : options(vision_options),
      runtime(options.run.device, options.run.get_thread_count()),
      worker(runtime.load_text_model(options.input.find_model_path(), make_model_options(options))),
      model(worker.get_model()),
      request(options.request) {
  request.pixel_limits = worker.resolve_pixel_limits(request);
  request.seed = worker.resolve_sampling(request).seed;
  request.is_transcription = options.ocr;
  if (options.expected_text_path) {
    const std::string expected_text = read_text_file(*options.expected_text_path, ExpectedText::max_bytes);
    request.prediction = std::make_shared<ExpectedText>(expected_text);
  }
  if (!options.schema_path) return;
  const Json* built_in = extraction::find_built_in_schema(*options.schema_path);
  // A directory named "invoice" is not a schema file.
  const bool uses_built_in = built_in != nullptr && !read_file_signature(*options.schema_path);
  const std::string text =
      uses_built_in ? built_in->dump() : read_text_file(*options.schema_path, schema::Schema::max_bytes);
  run_with_error_context(*options.schema_path, [&] {
    schema_definition = Json::parse(text);
    request.schema = std::make_shared<extraction::RecordSchema>(*schema_definition);
  });
}

vl::Message Session::read_first_message() const {
  vl::Message message{vl::Message::Role::user, {}};
  for (const std::string& path : options.images)
    message.append_pages(options.page_selection.select_pages(Document::read(path)));
  if (!options.video || options.every_seconds) return message;
  BufferedInput input(*options.video);
  Y4mReader reader(input);
  vl::Video video(reader.get_format(), model.config.vision, *request.pixel_limits, options.video_max_tokens);
  while (std::optional<std::string> frame = reader.read_frame()) video.add(std::move(*frame));
  message.parts.emplace_back(std::move(video));
  return message;
}

TextInput Session::prepare_input(std::vector<vl::Message> messages, const Stopwatch& since_arrival) const {
  TextRequest copy = request;
  copy.messages = std::move(messages);
  copy.deadline.since_arrival = since_arrival;
  return worker.prepare_input(std::move(copy));
}

std::string Session::describe_finish_reason(const TextResult& result) const {
  const std::string prefix = concat("the answer was cut at ", result.tokens.size(), " tokens, ");
  if (result.status.finish_reason == FinishReason::loop)
    return prefix + "because it was repeating itself in a loop; see --no-loop-guard";
  if (result.status.finish_reason == FinishReason::timeout) return prefix + "when its time ran out (--timeout)";
  const bool is_at_max_tokens = static_cast<int>(result.tokens.size()) == request.max_tokens;
  return prefix + (is_at_max_tokens ? "the length limit; -n raises it" : "where the model's context ends");
}

TextResult Session::run_request(TextInput input, Json::Object labels) {
  const std::shared_ptr<RequestHandle> handle = worker.submit(std::move(input));
  ProgressBar progress("reading", options.run.quiet);
  const bool is_streamed = !options.run.json && !options.ocr;
  bool has_text = false;
  try {
    runtime.run_until_done(*handle, [&](const OutputDelta& output) {
      has_text |= !output.text.empty();
      if (output.progress < 1) progress.update(output.progress);
      if (output.progress >= 1) progress.erase();
      if (is_streamed && !output.text.empty()) print(output.text);
    });
  } catch (const Error&) {
    if (is_streamed && has_text) log_message("");
    throw;
  }
  progress.erase();

  TextResult& result = handle->get_text_result();
  if (options.run.json) {
    for (auto& member : serialize_result(result)) labels.push_back(std::move(member));
    print(Json(std::move(labels)).dump() + "\n");
  } else if (options.ocr) {
    print(extract_markdown(result.text));
  } else {
    print(options.every_seconds || options.chunk ? "\n\n" : "\n");
  }
  if (!options.run.quiet) log_message(concat(format_timings(result), " | ", result.device, ", seed ", result.seed));
  if (!result.detections.empty() && !result.are_detections_mapped) {
    log_message(
        "qwren-vl: the images differ in size, so the coordinates are still those of a resized one; ask about one at a "
        "time");
  }
  if (result.status.finish_reason != FinishReason::stop) {
    log_message("qwren-vl: " + describe_finish_reason(result));
    status_ = exit_incomplete;
  }
  return std::move(result);
}

}  // namespace qwren::tools
