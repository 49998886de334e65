#include "models/engine/text/drafts/draft_policy.h"

#include <algorithm>

namespace qwren {

size_t count_max_output_rows(int job_count) {
  constexpr int min_rows_per_job = 9;
  return std::max(max_draft_length + 1, min_rows_per_job * job_count);
}

DraftPolicy::DraftPolicy(double row_cost) : is_measured_(false), row_ms_(row_cost), fastest_step_ms_(1) {}

// Minima, because other programs can only add time.
void DraftPolicy::record_step(int row_count, double milliseconds) {
  if (!is_measured_) return;
  row_ms_ = std::min(row_ms_, milliseconds / row_count);
  if (milliseconds >= fastest_step_ms_) return;
  fastest_step_ms_ = milliseconds;
  fastest_step_row_count_ = row_count;
}

// After a prefill alone the base time is 0, so the next step has no draft and measures it.
int DraftPolicy::choose_draft_length(const std::vector<double>& probabilities, int job_count) const {
  if (std::isinf(row_ms_)) return 0;
  const double arithmetic_ms = fastest_step_row_count_ * row_ms_;
  const double base_ms = std::sqrt(std::max(0.0, std::pow(fastest_step_ms_, 2) - std::pow(arithmetic_ms, 2)));
  const auto estimate_step_ms = [&](int length) { return std::hypot(base_ms, job_count * (1 + length) * row_ms_); };

  const int max_length =
      static_cast<int>(std::min(probabilities.size(), count_max_output_rows(job_count) / job_count - 1));
  int best_length = 0;
  double token_count = 1, best_rate = token_count / estimate_step_ms(0);
  for (int length = 1; length <= max_length; ++length) {
    token_count += probabilities[length - 1];
    const double rate = token_count / estimate_step_ms(length);
    if (rate <= best_rate) break;
    best_rate = rate;
    best_length = length;
  }
  return best_length;
}

}  // namespace qwren
