// A vision-language model's work in a step: images through the tower, then tokens through the decoder.
#pragma once

#include "models/common/plan_cache.h"
#include "models/engine/engine.h"
#include "models/engine/text/text_job.h"

namespace qwren {

class TextPipeline {
 public:
  using Model = vl::Model;
  using Generation = TextGeneration;
  using JobType = TextJob;

  TextPipeline(const Model& model, Backend& backend, int page_count);

  KvCache& get_cache() { return cache_; }
  void prepare(TextJob& job);
  void advance(const std::vector<ScheduledJob<TextJob>>& batch);

 private:
  struct Shape {
    StepShape rows;
    bool has_images = false, has_log_probabilities = false;

    bool operator==(const Shape& other) const {
      return rows == other.rows && has_images == other.has_images &&
             has_log_probabilities == other.has_log_probabilities;
    }
  };
  struct Step {
    Shape shape;
    Memory image_rows{};
    bool has_stale_image_rows = false;
    std::unique_ptr<Plan> plan{};
    StepInputs inputs{};
    Value ids{}, logits{}, log_probabilities{};
    Sampler sampler{};
  };

  Segment add_draft(TextJob& job, int row_count, int job_count);
  Shape get_shape(const std::vector<ScheduledJob<TextJob>>& batch) const;
  Step create_step(const Shape& shape) const;
  void write_rows(Step& step, const TextJob& job, int row_count, int first_row);
  void write_sampler_inputs(Step& step, TextJob& job, int first_output);
  void run_step(Step& step, const std::vector<ScheduledJob<TextJob>>& batch);
  void read_tokens(Step& step, TextJob& job, int first_output);

  const Model& model_;
  Backend& backend_;
  KvCache cache_;
  std::optional<schema::Vocabulary> vocabulary_;  // once a schema needs it
  DraftPolicy draft_policy_;
  TokenSet empty_token_set_, banned_tokens_, penalized_tokens_;
  std::vector<Segment> segments_;
  PlanCache<Step> steps_;
};

using TextEngine = Engine<TextPipeline>;

// The SchedulerLimits::max_mixed_batch_tokens that keeps streams smooth during another request's prefill.
constexpr int streaming_mixed_batch_tokens = 32;

}  // namespace qwren
