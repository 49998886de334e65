// What every front end submits. Each member's meaning is its row in request.cpp.
#pragma once

#include "ggml/base/stopwatch.h"
#include "models/engine/text/text_generation.h"
#include "models/extraction/record_schema.h"
#include "models/qwen3_tts/prompt.h"
#include "models/runtime/fields.h"

namespace qwren {

struct Deadline {
  double get_remaining_ms() const { return limit_ms - since_arrival.get_elapsed_ms(); }

  Stopwatch since_arrival{};
  double limit_ms = INFINITY;
};

struct Request {
  // `defaults` with the fields that are set. Without a seed, each call draws a random one.
  SamplingParams resolve_sampling(SamplingParams defaults) const;

  std::optional<float> temperature, top_p, repeat_penalty;
  std::optional<int> top_k;
  std::optional<uint64_t> seed;
  bool ignore_eos = false;
  Deadline deadline;

  CacheScope cache_scope;
};

struct TextRequest : Request {
  std::optional<std::string> system;
  std::shared_ptr<const extraction::RecordSchema> schema;
  std::optional<bool> show_schema;
  double review_below = extraction::ReviewOptions::default_threshold;
  int max_tokens = TextGeneration::default_max_tokens;
  std::vector<std::string> stop;
  int top_logprobs = 0;
  std::optional<int> image_min_tokens, image_max_tokens;
  double timeout_seconds = INFINITY;
  std::shared_ptr<const ExpectedText> prediction;
  bool no_drafts = false;
  bool no_loop_guard = false;

  std::vector<vl::Message> messages;
  std::optional<vl::PixelLimits> pixel_limits;  // overrides the two limits in tokens
  bool is_transcription = false;  // The answer is the pages' whole text, so recognising it first saves time.
};

struct SpeechRequest : Request {
  std::optional<std::string> voice, instructions, ref_text;
  std::string language = "auto";
  std::optional<tts::TextFeed> text_feed;
  std::optional<int> max_frames;
  bool stream = true;

  std::optional<tts::Voice> saved_voice;
  std::optional<std::vector<float>> clip;  // 24 kHz mono
};

struct ModelOptions {
  int parallel = 8;
  std::optional<int> context, image_max_tokens;

  std::optional<size_t>
      prefix_cache_bytes;  // of a vision-language model; by default, for half its context up to 8,192 tokens
  int max_batched_tokens = INT32_MAX;    // of the same
  int min_speech_kv_token_count = 4096;  // A longer sentence is cut.
};

const FieldTable<TextRequest>& get_text_fields();
const FieldTable<SpeechRequest>& get_speech_fields();
const FieldTable<ModelOptions>& get_model_fields();

// Clients send "" for a setting that the user left blank, so in JSON that means no instructions.
SpeechRequest read_speech_request(FieldReader& reader);

std::shared_ptr<const extraction::RecordSchema> compile_schema(const Json& definition);

// Whether the prompt includes the schema. `has_prompt_text` is whether is_prompt_text holds for a part of the last user
// turn.
bool shows_schema(const TextRequest& request, bool has_prompt_text);
inline bool is_prompt_text(std::string_view text) {
  return text.find_first_not_of(" \t\r\n") != std::string_view::npos;
}

}  // namespace qwren
