// One text generation in flight: its images, its tokens so far, and its stopping rules.
#pragma once

#include "ggml/base/stopwatch.h"
#include "models/engine/text/loop_detector.h"
#include "models/engine/text/stop_string_matcher.h"
#include "models/engine/text/text_generation.h"
#include "models/grammar/grammar_state.h"

namespace qwren {

class TextJob final : public Job {
 public:
  TextJob(const vl::Model& model, TextGeneration generation);

  int get_token_count() const override { return generation_.prompt.size(); }
  int get_max_token_count() const override { return max_token_count_; }
  int get_required_slot_count() const override {
    return std::min(get_token_count() + max_draft_length, max_token_count_);
  }
  PrefixKey make_prefix_key() const override;
  bool is_prepared() const override { return !find_unencoded_image(); }
  void report_result() override;

 private:
  friend class TextPipeline;

  // The first call starts the timer.
  void check_timeout();
  std::optional<size_t> find_unencoded_image() const;
  void run_tower_layer(Backend& backend);
  void report_progress() const;

  void schedule_draft(const DraftPolicy& policy, int job_count);
  int get_draft_length() const { return static_cast<int>(draft_tokens_.size()); }
  void count_draft_tokens(int accepted_count);
  bool needs_log_probability() const { return grammar_ || generation_.top_logprobs > 0; }
  // Returns false if the token must be sampled again. `logits` are read only for `top_logprobs`.
  bool accept_token(Token token, double logprob, const float* logits);
  void emit_text(std::string_view text);
  void check_stopping_rules(Token token);
  void finish_text();

  const vl::Model& model_;
  TextGeneration generation_;  // Its prompt grows by each token, and keeps its pixels for recomputation.
  int max_token_count_;
  std::optional<LayerwiseRun> tower_run_;
  size_t tower_image_index_ = 0;
  std::vector<Memory> image_embeddings_;  // Each is on the device from the tower's end to the prefill's.
  TokenSet penalized_tokens_;
  std::optional<schema::GrammarState> grammar_;
  LoopDetector loop_detector_;

  Drafter drafter_;
  std::vector<Token> draft_tokens_;  // that this step verifies
  bool is_draft_from_expected_text_ = false;

  Utf8Stream utf8_;
  StopStringMatcher stop_strings_;
  std::optional<vl::CoordinateMapper> coordinate_mapper_;
  TextResult result_{};
  Stopwatch since_submission_;
  std::optional<Stopwatch> since_first_work_;
};

}  // namespace qwren
