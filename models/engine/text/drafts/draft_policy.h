// Chooses how many draft tokens a step verifies.
#pragma once

#include <cmath>
#include <vector>

namespace qwren {

constexpr int max_draft_length = 31;

// The most rows of logits in a step of up to `job_count` jobs. With many jobs, each has a shorter draft.
size_t count_max_output_rows(int job_count);

// A step of n rows is modelled to take hypot(base_ms, n * row_ms): the time to read the weights for a few rows, and
// that of the arithmetic for many.
class DraftPolicy {
 public:
  // Both times are measured as the engine runs.
  DraftPolicy() = default;
  // A row then always costs `row_cost` of the base time.
  explicit DraftPolicy(double row_cost);

  void record_step(int row_count, double milliseconds);
  // The length with the most expected tokens per second, if each of `job_count` jobs has a draft like this one.
  // `probabilities[i]` is that of accepting all the draft's tokens up to and including token i.
  int choose_draft_length(const std::vector<double>& probabilities, int job_count) const;

 private:
  bool is_measured_ = true;
  double row_ms_ = INFINITY;
  double fastest_step_ms_ = INFINITY;
  int fastest_step_row_count_ = 0;
};

}  // namespace qwren
