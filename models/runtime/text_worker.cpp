#include "models/runtime/text_worker.h"

#include <algorithm>

#include "models/engine/registry.h"
#include "models/runtime/page_drafts.h"
#include "models/vl/prompt_builder.h"

namespace qwren {
namespace {

// Adds text to the last user turn: the schema if it is shown, and a default prompt if the turn has none.
void add_schema_instructions(TextRequest& request) {
  const auto is_user_turn = [](const vl::Message& message) { return message.role == vl::Message::Role::user; };
  const auto turn = std::find_if(request.messages.rbegin(), request.messages.rend(), is_user_turn);
  if (turn == request.messages.rend()) return;
  std::vector<vl::Message::Part>& parts = turn->parts;
  const bool has_prompt_text = std::any_of(parts.begin(), parts.end(), [](const vl::Message::Part& part) {
    const auto* text = std::get_if<std::string>(&part);
    return text != nullptr && is_prompt_text(*text);
  });
  if (!has_prompt_text) parts.emplace_back(std::string("Extract the fields."));
  if (!shows_schema(request, has_prompt_text)) return;
  // Before the images, it is a prefix that requests can share in the cache.
  parts.emplace(parts.begin(), "Answer with JSON that follows this schema:\n" + request.schema->definition_text + "\n");
}

}  // namespace

class TextWorker::TextTask final : public Task {
 public:
  TextTask(TextWorker& worker, TextInput input)
      : Task(std::make_shared<RequestHandle>(input.deadline, TextResult())),
        worker_(worker),
        generation_(std::move(input.generation)),
        review_options_(input.review_options) {
    // For a request that ends before it reaches the engine.
    TextResult& initial_result = handle->get_text_result();
    initial_result.prompt_token_count = generation_.prompt.size();
    initial_result.image_infos = generation_.prompt.image_infos;
    initial_result.seed = generation_.sampling.seed;

    generation_.on_progress = [this](double fraction) {
      handle->write_output([&](OutputDelta& output) { output.progress = fraction; });
    };
    generation_.on_text = [this](std::string_view text) {
      handle->write_output([&](OutputDelta& output) { output.text += text; });
    };
    generation_.on_done = [this](TextResult result) {
      handle->get_text_result() = std::move(result);
      finish(handle->get_status());
    };
  }

  void update_state(bool should_stop) override {
    if (job_id_) {
      if (should_stop) worker_.get_engine().cancel(*job_id_);
      return;
    }
    if (should_stop) return finish({FinishReason::cancelled});
    std::optional<RequestStatus> failure;
    capture_errors(failure, [&] { job_id_ = worker_.get_engine().submit(std::move(generation_)); });
    if (failure) finish(*failure);
  }

 private:
  void finish(const RequestStatus& status) {
    TextResult& result = handle->get_text_result();
    result.device = worker_.resources_.device;
    result.load_ms = worker_.load_ms_;
    result.review_options = review_options_;
    handle->finish(status);
  }

  TextWorker& worker_;
  TextGeneration generation_;
  extraction::ReviewOptions review_options_;
  std::optional<JobId> job_id_;
};

TextWorker::TextWorker(WorkerResources resources, const ModelOptions& options)
    : EngineWorker(std::move(resources), load_vl_model), image_max_tokens_(options.image_max_tokens) {
  constexpr int default_max_prefix_tokens = 8192;
  int& context_length = model_->config.context_length;
  limits_.kv_token_count = options.context.value_or(context_length);
  context_length = std::min(context_length, limits_.kv_token_count);
  limits_.prefix_cache_token_count = std::min(limits_.kv_token_count / 2, default_max_prefix_tokens);
  if (options.prefix_cache_bytes) {
    const size_t bytes = std::min(*options.prefix_cache_bytes, get_device_memory().available / 4);
    const size_t token_count = bytes / model_->get_decoder().get_kv_bytes_per_token();
    limits_.prefix_cache_token_count = static_cast<int>(std::min<size_t>(token_count, context_length));
  }
  limits_.max_running_count = options.parallel;
  limits_.max_batched_tokens = options.max_batched_tokens;
  limits_.max_mixed_batch_tokens = streaming_mixed_batch_tokens;
}

int TextWorker::configure_for_batch(const TextRequest& request, std::optional<int> parallel) {
  constexpr int max_useful_count = 8;  // Past this, a step is bound by arithmetic.
  constexpr int prompt_text_tokens = 256;
  const vl::Config& config = model_->config;
  const int64_t max_pixels = resolve_pixel_limits(request).max;
  const int64_t image_tokens = max_pixels / config.vision.get_pixels_per_token();
  const int64_t item_tokens =
      std::min<int64_t>(config.context_length, image_tokens + prompt_text_tokens + request.max_tokens);
  const auto make_limits = [&](int count) {
    SchedulerLimits limits{static_cast<int>(std::min<int64_t>(count * (item_tokens + kv_page_size), 1 << 30))};
    limits.max_running_count = count;
    limits.slices_per_step = 8;
    return limits;
  };

  const DeviceMemory memory = get_device_memory();
  const size_t usable_bytes = (memory.available + memory.weights) / 10 * 9;
  int count = parallel.value_or(max_useful_count);
  while (!parallel && count > 1 && estimate_bytes(make_limits(count), max_pixels) > usable_bytes) --count;
  limits_ = make_limits(count);
  limits_.kv_token_count = std::max(limits_.kv_token_count, config.context_length);  // An item may have many pages.
  return count;
}

size_t TextWorker::estimate_bytes(const SchedulerLimits& limits, int64_t max_image_pixels) const {
  const vl::Config& config = model_->config;
  const size_t kv_token_count = limits.kv_token_count;
  const size_t kv_bytes =
      (kv_token_count + limits.prefix_cache_token_count) * model_->get_decoder().get_kv_bytes_per_token();
  const size_t embedding_floats = kv_token_count * model_->get_image_embedding_width();
  const size_t logit_floats = count_max_output_rows(limits.max_running_count) * config.vocabulary_size;
  const size_t step_row_count = limits.fit_to_device(*resources_.backend).max_batched_tokens;
  const size_t activation_floats =
      step_row_count * 2 * (config.decoder.intermediate_size + 4 * config.decoder.hidden_size);
  const int64_t pixel_count = std::min(max_image_pixels, config.context_length * config.vision.get_pixels_per_token());
  return get_file().get_byte_count() + kv_bytes +
         (embedding_floats + logit_floats + activation_floats) * sizeof(float) +
         vl::estimate_image_encoding_bytes(*model_, pixel_count);
}

size_t TextWorker::estimate_peak_bytes() const { return estimate_bytes(limits_, resolve_pixel_limits({}).max); }

vl::PixelLimits TextWorker::resolve_pixel_limits(const TextRequest& request) const {
  if (request.pixel_limits) return *request.pixel_limits;
  const std::optional<int> max_tokens = request.image_max_tokens ? request.image_max_tokens : image_max_tokens_;
  return vl::get_pixel_limits(model_->config.vision, request.image_min_tokens, max_tokens);
}

SamplingParams TextWorker::resolve_sampling(const TextRequest& request) const {
  return request.resolve_sampling(get_default_sampling(*model_, request.schema != nullptr));
}

std::vector<ExpectedTextSource> TextWorker::collect_expected_texts(const TextRequest& request) const {
  if (request.prediction) return {make_ready_source(request.prediction)};
  // Where a draft can change the last bits, it must not depend on when another program finishes.
  return create_page_sources(request.messages, request.is_transcription && resources_.backend->is_batch_invariant());
}

TextInput TextWorker::prepare_input(TextRequest request) const {
  std::vector<vl::Message>& messages = request.messages;
  if (request.schema) add_schema_instructions(request);
  if (request.system) messages.insert(messages.begin(), {vl::Message::Role::system, {*request.system}});
  TextGeneration generation;
  generation.prompt = vl::build_prompt(*model_, messages, resolve_pixel_limits(request));
  if (!request.no_drafts) generation.expected_texts = collect_expected_texts(request);
  generation.preprocess_ms = request.deadline.since_arrival.get_elapsed_ms();
  generation.sampling = resolve_sampling(request);
  generation.max_tokens = request.max_tokens;
  generation.ignore_eos = request.ignore_eos;
  generation.has_loop_guard = !request.no_loop_guard;
  generation.stop_strings = request.stop;
  generation.schema = request.schema;
  generation.top_logprobs = request.top_logprobs;
  generation.draft_mode = request.no_drafts ? DraftMode::never : DraftMode::adaptive;
  generation.timeout_ms = 1000 * request.timeout_seconds;
  generation.cache_scope = request.cache_scope;
  generation.validate();
  return {
      std::move(generation), request.deadline, {request.review_below, request.schema && request.schema->is_built_in}};
}

std::shared_ptr<RequestHandle> TextWorker::submit(TextInput input) {
  return submit_task(std::make_unique<TextTask>(*this, std::move(input)));
}

std::shared_ptr<RequestHandle> TextWorker::submit_warm_up() {
  const Image blank({1, 1});
  TextRequest request;
  request.messages = {{vl::Message::Role::user, {ImageView(blank)}}};
  request.pixel_limits = {1, 1};
  request.max_tokens = 1;
  return submit(prepare_input(std::move(request)));
}

}  // namespace qwren
