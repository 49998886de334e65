#include "models/engine/text/text_job.h"

namespace qwren {
namespace {

// Up to this length, equal rows may really be on the page. The smallest legible print has about 15 characters in the
// 28 x 28 pixels of an image token, and a table fills half of them at most.
size_t estimate_max_transcript_tokens(const std::vector<vl::ImageInfo>& image_infos) {
  constexpr size_t text_tokens_per_image_token = 8;
  size_t image_token_count = 0;
  for (const vl::ImageInfo& info : image_infos) image_token_count += info.frame_count == 0 ? info.token_count : 0;
  return text_tokens_per_image_token * image_token_count;
}

}  // namespace

TextJob::TextJob(const vl::Model& model, TextGeneration generation)
    : model_(model),
      generation_(std::move(generation)),
      max_token_count_(generation_.get_max_token_count(model)),
      image_embeddings_(generation_.prompt.images.size()),
      penalized_tokens_(model.config.vocabulary_size),
      drafter_(model.tokenizer, std::move(generation_.expected_texts)),
      stop_strings_(generation_.stop_strings) {
  constexpr size_t typical_token_bytes = 8;
  vl::Prompt& prompt = generation_.prompt;
  if (prompt.size() == 0 || max_token_count_ <= prompt.size())
    throw_invalid_input("a prompt of ", prompt.size(), " tokens leaves no token to generate within a limit of ",
                        max_token_count_);
  generation_.validate();
  for (const Token token : prompt.tokens) {
    penalized_tokens_.insert(token);
    if (!model.tokenizer.get_token_bytes(token).empty()) loop_detector_.add_prompt_token(token);
  }
  if (generation_.schema) grammar_.emplace(*generation_.schema, model.tokenizer);
  if (!prompt.image_infos.empty()) {
    // Without a grounding image, coordinates are parsed and left as they are.
    const std::optional<vl::ImageInfo>& image = prompt.grounding_image;
    const ImageSize identity{1, 1};
    coordinate_mapper_.emplace(image ? model.get_coordinate_extent(*image) : identity,
                               image ? image->original : identity);
  }
  result_.are_detections_mapped = prompt.grounding_image.has_value();
  result_.image_infos = prompt.image_infos;
  result_.seed = generation_.sampling.seed;
  result_.prompt_token_count = prompt.size();
  result_.preprocess_ms = generation_.preprocess_ms;

  draft_tokens_.reserve(max_draft_length);
  prompt.tokens.reserve(max_token_count_);
  prompt.positions.reserve(max_token_count_);
  result_.tokens.reserve(max_token_count_ - prompt.size());
  for (std::string* text : {&result_.text, &result_.model_text})
    text->reserve(result_.tokens.capacity() * typical_token_bytes);
}

// A row is its token, its position on three axes, and its image's hash.
PrefixKey TextJob::make_prefix_key() const {
  constexpr size_t words_per_row = 6, hash_index = 4;
  const vl::Prompt& prompt = generation_.prompt;
  PrefixKey key{generation_.cache_scope, words_per_row};
  key.words.reserve(prompt.size() * words_per_row);
  for (int row = 0; row < prompt.size(); ++row) {
    const auto [time, y, x] = prompt.positions[row];
    key.words.insert(key.words.end(), {prompt.tokens[row], time, y, x, 0, 0});
  }
  for (const vl::PromptImage& image : prompt.images) {
    key.images.push_back(image.tokens);
    for (int row = image.tokens.begin; row < image.tokens.end; ++row)
      std::memcpy(&key.words[row * words_per_row + hash_index], &image.hash, sizeof image.hash);
  }
  return key;
}

void TextJob::check_timeout() {
  if (!since_first_work_) {
    since_first_work_.emplace();
    result_.cached_token_count = sequence->get_length();
  }
  if (!status && since_first_work_->get_elapsed_ms() > generation_.timeout_ms) status = {FinishReason::timeout, {}};
}

// An image whose rows are all in the KV cache needs no embeddings.
std::optional<size_t> TextJob::find_unencoded_image() const {
  for (size_t i = 0; i < image_embeddings_.size(); ++i) {
    if (!image_embeddings_[i] && generation_.prompt.images[i].tokens.end > sequence->get_length()) return i;
  }
  return std::nullopt;
}

void TextJob::run_tower_layer(Backend& backend) {
  const Stopwatch stopwatch;
  if (!tower_run_) {
    tower_image_index_ = *find_unencoded_image();
    tower_run_.emplace(vl::start_image_encoding(model_, backend, generation_.prompt.images[tower_image_index_].frames));
  }
  tower_run_->run_layer();
  if (tower_run_->is_done()) {
    image_embeddings_[tower_image_index_] = tower_run_->copy_output_on_device(backend);
    tower_run_.reset();
  }
  result_.vision_ms += stopwatch.get_elapsed_ms();
  report_progress();
}

// An image token costs about as much in the tower as in the decoder.
void TextJob::report_progress() const {
  if (!generation_.on_progress) return;
  double done = std::min(sequence->get_length(), result_.prompt_token_count);
  double total = result_.prompt_token_count;
  const size_t current = find_unencoded_image().value_or(SIZE_MAX);
  for (size_t i = 0; i < generation_.prompt.images.size(); ++i) {
    const int tokens = generation_.prompt.images[i].tokens.size();
    total += tokens;
    if (i < current) done += tokens;
    if (i == current && tower_run_) done += tokens * tower_run_->get_progress();
  }
  generation_.on_progress(done / total);
}

void TextJob::schedule_draft(const DraftPolicy& policy, int job_count) {
  if (generation_.draft_mode == DraftMode::never || status) return;
  const int max_length = std::min(max_draft_length, max_token_count_ - generation_.prompt.size() - 1);
  const Draft& draft = drafter_.propose_draft(generation_.prompt.tokens, grammar_ ? &*grammar_ : nullptr, max_length);
  int length = static_cast<int>(draft.tokens.size());
  if (generation_.draft_mode == DraftMode::adaptive)
    length = policy.choose_draft_length(draft.probabilities, job_count);
  draft_tokens_.assign(draft.tokens.begin(), draft.tokens.begin() + length);
  is_draft_from_expected_text_ = draft.is_from_expected_text;
}

void TextJob::count_draft_tokens(int accepted_count) {
  result_.drafted_token_count += accepted_count;
  if (!is_draft_from_expected_text_) return;
  result_.accepted_prediction_count += accepted_count;
  result_.rejected_prediction_count += get_draft_length() - accepted_count;
}

bool TextJob::accept_token(Token token, double logprob, const float* logits) {
  const int vocabulary_size = model_.config.vocabulary_size;
  if (grammar_ && !grammar_->accept(token, std::exp(logprob))) return false;
  if (generation_.top_logprobs > 0) {
    result_.top_logprobs.push_back(compute_top_log_probabilities(logits, vocabulary_size, generation_.top_logprobs));
    result_.token_logprobs.push_back(static_cast<float>(logprob));
  }
  const double elapsed_ms = result_.preprocess_ms + since_submission_.get_elapsed_ms();
  if (result_.tokens.empty()) result_.first_token_ms = elapsed_ms;
  for (Memory& embeddings : image_embeddings_) embeddings.reset();
  result_.decode_ms = elapsed_ms - result_.first_token_ms;

  const std::vector<Token>& stop_tokens = model_.config.stop_tokens;
  if (!generation_.ignore_eos && std::count(stop_tokens.begin(), stop_tokens.end(), token) > 0) {
    status = {FinishReason::stop, {}};
    return true;
  }
  result_.tokens.push_back(token);
  generation_.prompt.append(token);
  penalized_tokens_.insert(token);
  drafter_.record_token(token);
  emit_text(stop_strings_.push(utf8_.push(model_.tokenizer.get_token_bytes(token))));
  if (!status) check_stopping_rules(token);
  return true;
}

void TextJob::check_stopping_rules(Token token) {
  const bool is_full = generation_.prompt.size() == max_token_count_;
  if (stop_strings_.has_match() || (grammar_ && grammar_->is_finished())) {
    status = {FinishReason::stop, {}};
  } else if (grammar_ && grammar_->is_below_min_count()) {
    loop_detector_.add_prompt_token(token);  // The schema asks for these.
  } else if (generation_.has_loop_guard && !generation_.ignore_eos) {
    const bool is_looping = loop_detector_.add_output_token(token);
    if (is_looping && (is_full || result_.tokens.size() >= estimate_max_transcript_tokens(result_.image_infos)))
      status = {FinishReason::loop, {}};
  }
  if (!status && is_full) status = {FinishReason::length, {}};
}

void TextJob::emit_text(std::string_view text) {
  const size_t old_size = result_.text.size();
  result_.model_text += text;
  if (coordinate_mapper_) {
    coordinate_mapper_->push(text, result_.text);
    if (status) coordinate_mapper_->finish(result_.text);
  } else {
    result_.text += text;
  }
  if (generation_.on_text && result_.text.size() > old_size)
    generation_.on_text(std::string_view(result_.text).substr(old_size));
}

void TextJob::finish_text() {
  emit_text(stop_strings_.has_match() ? "" : std::string(stop_strings_.finish()) + utf8_.finish());
  if (coordinate_mapper_) result_.detections = coordinate_mapper_->get_detections(result_.text);
  if (!grammar_ || status->finish_reason != FinishReason::stop) return;
  if (result_.text != result_.model_text && !generation_.schema->accepts(result_.text)) {
    throw_invalid_input(
        "in the original image's pixels, the answer's coordinates violate the schema; widen or remove its bounds");
  }
  result_.value = Json::parse(result_.text);
  result_.confidence = grammar_->get_fields();
}

void TextJob::report_result() {
  capture_errors([&] { finish_text(); });
  result_.status = *status;
  if (generation_.on_done) generation_.on_done(std::move(result_));
}

}  // namespace qwren
