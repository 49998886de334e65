#include "models/engine/text/drafts/drafter.h"

#include <algorithm>

namespace qwren {
namespace {

constexpr size_t schema_source_index = 0, lookup_source_index = 1, first_text_source_index = 2;

}  // namespace

void find_prompt_lookup_draft(const std::vector<Token>& text, std::vector<Token>& draft) {
  constexpr size_t min_match_length = 3, max_match_length = 8;
  size_t best_length = min_match_length - 1, best_end = 0;
  for (size_t end = text.size() - 1; end > 0 && best_length < max_match_length; --end) {
    size_t length = 0;
    while (length < std::min(end, max_match_length) && text[end - 1 - length] == text[text.size() - 1 - length])
      ++length;
    if (length <= best_length) continue;
    best_length = length;
    best_end = end;
  }
  // A match near the end runs on into the draft itself.
  draft.clear();
  for (size_t i = best_end; best_end > 0 && draft.size() < max_draft_length; ++i) {
    draft.push_back(i < text.size() ? text[i] : Token{draft[i - text.size()]});
  }
}

double Drafter::Source::estimate_accepted_count() {
  next_index_ = 0;
  draft.probabilities.clear();
  double probability = 1, sum = 0;
  for (size_t i = 0; i < draft.tokens.size(); ++i) {
    probability *= hit_rates_[std::min(run_length_ + i, hit_rates_.size() - 1)];
    draft.probabilities.push_back(probability);
    sum += probability;
  }
  return sum;
}

// A rate is the mean of its prior and its samples, and later an exponential moving average. Long runs have the longest
// window, since their rate must resolve a miss in 30 tokens.
void Drafter::Source::record_token(Token token) {
  constexpr int prior_weight = 4;
  constexpr std::array<int, 4> window_sizes{12, 12, 12, 96};
  if (next_index_ >= draft.tokens.size()) {
    const bool is_whole_draft_accepted = !draft.tokens.empty() && next_index_ == draft.tokens.size();
    if (!is_whole_draft_accepted) run_length_ = 0;
    next_index_ = SIZE_MAX;
    return;
  }
  const bool is_hit = token == draft.tokens[next_index_];
  const size_t bucket = std::min(run_length_, hit_rates_.size() - 1);
  sample_counts_[bucket] = std::min(sample_counts_[bucket] + 1, window_sizes[bucket]);
  hit_rates_[bucket] += ((is_hit ? 1 : 0) - hit_rates_[bucket]) / (prior_weight + sample_counts_[bucket]);
  run_length_ = is_hit ? run_length_ + 1 : 0;
  next_index_ = is_hit ? next_index_ + 1 : SIZE_MAX;
}

Drafter::Drafter(const Tokenizer& tokenizer, std::vector<ExpectedTextSource> expected_texts) : tokenizer_(tokenizer) {
  constexpr HitRates schema_rates{0.8, 0.9, 0.9, 0.9}, lookup_rates{0.3, 0.5, 0.6, 0.8}, text_rates{0.5, 0.7, 0.8, 0.9};
  sources_ = {Source(schema_rates), Source(lookup_rates)};
  for (ExpectedTextSource& get_text : expected_texts) {
    texts_.push_back({std::move(get_text)});
    sources_.emplace_back(text_rates);
    sources_.back().draft.is_from_expected_text = true;
  }
  // So that a step with prompt lookup alone allocates nothing.
  sources_[lookup_source_index].draft.tokens.reserve(max_draft_length);
  sources_[lookup_source_index].draft.probabilities.reserve(max_draft_length);
}

std::vector<Token> Drafter::draft_from_text(AlignedText& text) {
  constexpr size_t max_draft_bytes = 512;
  if (!text.aligner) {
    std::shared_ptr<const ExpectedText> expected = text.get_text();
    if (!expected) return {};
    text.aligner.emplace(std::move(expected));
  }
  if (utf8_.has_incomplete_character()) return {};
  const std::string continuation = text.aligner->predict_continuation(answer_, max_draft_length + 1);
  return tokenizer_.encode(Utf8Stream().push(std::string_view(continuation).substr(0, max_draft_bytes)));
}

const Draft& Drafter::propose_draft(const std::vector<Token>& context, schema::GrammarState* grammar,
                                    size_t max_length) {
  if (grammar != nullptr) sources_[schema_source_index].draft.tokens = tokenizer_.encode(grammar->get_forced_text());
  find_prompt_lookup_draft(context, sources_[lookup_source_index].draft.tokens);
  for (size_t i = 0; i < texts_.size(); ++i)
    sources_[first_text_source_index + i].draft.tokens = draft_from_text(texts_[i]);

  const Draft* best = &sources_[0].draft;
  double best_count = 0;
  for (Source& source : sources_) {
    std::vector<Token>& tokens = source.draft.tokens;
    tokens.resize(std::min(tokens.size(), max_length));
    if (grammar != nullptr) tokens.resize(grammar->count_allowed_tokens(tokens));
    const double count = source.estimate_accepted_count();
    if (count <= best_count) continue;
    best = &source.draft;
    best_count = count;
  }
  return *best;
}

void Drafter::record_token(Token token) {
  for (Source& source : sources_) source.record_token(token);
  if (!texts_.empty()) answer_ += utf8_.push(tokenizer_.get_token_bytes(token));
}

}  // namespace qwren
