// The engine's input and output for a vision-language model.
#pragma once

#include <algorithm>
#include <functional>

#include "models/common/sampler.h"
#include "models/engine/job.h"
#include "models/engine/text/drafts/drafter.h"
#include "models/extraction/review.h"
#include "models/grammar/json_parser_state.h"
#include "models/grammar/schema.h"
#include "models/vl/coordinate_mapper.h"
#include "models/vl/model.h"

namespace qwren {

struct TextResult {
  RequestStatus status;
  std::string text;           // Its coordinates are in the user's pixels, if the prompt has a grounding image.
  std::string model_text;     // As the model wrote it, for a later turn's prompt.
  std::vector<Token> tokens;  // without the end token
  std::vector<std::vector<LogProbability>> top_logprobs;  // for every step, the one that chose the end token too
  std::vector<float> token_logprobs;                      // with them: of the tokens chosen
  std::optional<Json> value;                              // with a schema, if the answer is complete
  std::vector<schema::FieldConfidence> confidence;
  extraction::ReviewOptions review_options;
  std::vector<vl::Detection> detections;
  bool are_detections_mapped = false;

  std::vector<vl::ImageInfo> image_infos;
  uint64_t seed = 0;
  int prompt_token_count = 0;
  int cached_token_count = 0;                                        // of those
  int drafted_token_count = 0;                                       // accepted from drafts
  int accepted_prediction_count = 0, rejected_prediction_count = 0;  // of the verified tokens from expected texts
  std::string device;
  double load_ms = 0;
  double preprocess_ms = 0;
  double vision_ms = 0;
  double prefill_ms = 0;
  double first_token_ms = 0;  // with the preprocessing
  double decode_ms = 0;
};

// The lowest confidence of any field: 1 for a value without fields, and 0 without a value.
inline double get_min_confidence(const TextResult& result) {
  double min_confidence = result.value ? 1 : 0;
  for (const auto& field : result.confidence) min_confidence = std::min(min_confidence, field.probability);
  return min_confidence;
}

struct TextGeneration {
  static constexpr int default_max_tokens = 4096;

  vl::Prompt prompt;
  double preprocess_ms = 0;  // from the request's arrival until its prompt was built
  SamplingParams sampling;
  int max_tokens = default_max_tokens;
  bool ignore_eos = false;  // also turns off loop detection
  bool has_loop_guard = true;
  std::vector<std::string> stop_strings;
  std::shared_ptr<const schema::Schema> schema;
  int top_logprobs = 0;
  DraftMode draft_mode = DraftMode::adaptive;
  std::vector<ExpectedTextSource> expected_texts;
  double timeout_ms = INFINITY;  // from the first work on it
  CacheScope cache_scope;

  std::function<void(double fraction)> on_progress;    // of the work before the first token
  std::function<void(std::string_view text)> on_text;  // whole characters only
  std::function<void(TextResult result)> on_done;

  void validate() const {
    if (schema && (ignore_eos || !stop_strings.empty()))
      throw_invalid_input(
          "a schema ends the output with its value, so it cannot be combined with \"stop\" or \"ignore_eos\"");
  }

  // With the prompt.
  int get_max_token_count(const vl::Model& model) const {
    return prompt.size() + std::min(max_tokens, model.config.context_length - prompt.size());
  }
};

// The checkpoint's, except that under a schema a repeat penalty would bias against digits that have already occurred.
inline SamplingParams get_default_sampling(const vl::Model& model, bool has_schema) {
  SamplingParams sampling = model.config.sampling;
  if (has_schema) sampling.repeat_penalty = 1;
  return sampling;
}

}  // namespace qwren
