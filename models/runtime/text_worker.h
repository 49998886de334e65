#pragma once

#include "models/engine/text/text_pipeline.h"
#include "models/runtime/model_worker.h"

namespace qwren {

// A TextRequest whose prompt has been built, and whose defaults have been resolved.
struct TextInput {
  TextGeneration generation;
  Deadline deadline;
  extraction::ReviewOptions review_options{};
};

class TextWorker final : public EngineWorker<TextPipeline> {
 public:
  TextWorker(WorkerResources resources, const ModelOptions& options);

  // Sets the limits for throughput on many requests like `request`, and returns how many run at once: `parallel`, or
  // as many as fit in memory. It must precede the first submission.
  int configure_for_batch(const TextRequest& request, std::optional<int> parallel);

  // Any thread may call these.
  vl::PixelLimits resolve_pixel_limits(const TextRequest& request) const;
  SamplingParams resolve_sampling(const TextRequest& request) const;
  // Tokenises the text and decodes the images.
  TextInput prepare_input(TextRequest request) const;
  std::shared_ptr<RequestHandle> submit(TextInput input);

  size_t estimate_peak_bytes() const override;
  std::shared_ptr<RequestHandle> submit_warm_up() override;

 private:
  class TextTask;

  std::vector<ExpectedTextSource> collect_expected_texts(const TextRequest& request) const;
  size_t estimate_bytes(const SchedulerLimits& limits, int64_t max_image_pixels) const;

  std::optional<int> image_max_tokens_;
};

}  // namespace qwren
