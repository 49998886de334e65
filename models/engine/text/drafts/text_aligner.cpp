#include "models/engine/text/drafts/text_aligner.h"

#include <algorithm>
#include <cmath>

#include "ggml/base/utf8.h"

namespace qwren {
namespace {

// Negative log-probabilities. A substitution or an insertion adds its word's own, and a jump that of its target.
constexpr float substitution_cost = 3, insertion_cost = 4.5F, deletion_cost = 4, jump_cost = 4;
constexpr float jump_target_bias = 2;  // for the start of a line, and against a word that is already in the answer

// Whether `word` is the start of `expected`, with one wrong byte: a misread digit or letter, or the other case.
bool is_near_prefix(std::string_view word, std::string_view expected) {
  if (word.size() < 2 || word.size() >= expected.size() || is_continuation_byte(expected[word.size()])) return false;
  const size_t after = std::mismatch(word.begin(), word.end(), expected.begin()).first - word.begin() + 1;
  return after > word.size() || starts_with(expected.substr(after), word.substr(after));
}

// Whether a word may follow `separator` directly, as it does a space, an opening bracket or opening emphasis.
bool is_complete_separator(std::string_view separator) {
  const size_t last = separator.find_last_not_of("*_`\"([$");
  return last != std::string_view::npos && (separator[last] == ' ' || separator[last] == '\n');
}

}  // namespace

TextAligner::TextAligner(std::shared_ptr<const ExpectedText> expected)
    : expected_(std::move(expected)), is_word_used_(expected_->get_word_count()) {}

// A word of the answer may span several expected words, if hyphenation or recognition split it.
std::optional<TextAligner::Hypothesis> TextAligner::match_word(int index, std::string_view word, bool is_prefix,
                                                               float cost) const {
  constexpr int max_joined_count = 3;
  for (int count = 1; count <= max_joined_count && index + count <= expected_->get_word_count(); ++count) {
    const std::string_view expected = expected_->get_word(index + count - 1);
    if (word == expected || (is_prefix && starts_with(expected, word)))
      return Hypothesis{index + count, cost, count, expected.substr(word.size())};
    if (is_prefix && is_near_prefix(word, expected))
      return Hypothesis{index + count, cost + substitution_cost, count, expected.substr(word.size())};
    if (!starts_with(word, expected)) break;
    word.remove_prefix(expected.size());
  }
  return std::nullopt;
}

std::vector<TextAligner::Hypothesis> TextAligner::extend_beam(std::string_view word, bool is_prefix) const {
  constexpr size_t beam_width = 16;
  constexpr int max_deleted_count = 3;
  constexpr int max_jump_target_count = 64;  // A more frequent word says little about the position.
  const int word_count = expected_->get_word_count();
  const ExpectedText::WordIndices occurrences = expected_->find_words(word, is_prefix);
  const float position_cost = std::log(static_cast<float>(word_count + 1));
  const float word_cost = position_cost - std::log(static_cast<float>(occurrences.size() + 1));

  std::vector<Hypothesis> candidates;
  const auto add_match = [&](int index, float cost) {
    const std::optional<Hypothesis> match = match_word(index, word, is_prefix, cost);
    if (match) candidates.push_back(*match);
  };
  for (const Hypothesis& previous : beam_) {
    const int index = previous.next_index;
    add_match(index, previous.cost);
    for (int count = 1; count <= max_deleted_count; ++count)
      add_match(index + count, previous.cost + deletion_cost + static_cast<float>(count));
    if (index < word_count) candidates.push_back({index + 1, previous.cost + substitution_cost + word_cost});
    candidates.push_back({index, previous.cost + insertion_cost + word_cost});
  }
  if (occurrences.size() <= max_jump_target_count) {
    for (const int index : occurrences) {
      float cost = jump_cost + position_cost;
      if (index == 0 || expected_->get_separator(index).find('\n') != std::string_view::npos) cost -= jump_target_bias;
      if (is_word_used_[index]) cost += jump_target_bias;
      add_match(index, cost);
    }
  }

  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Hypothesis& left, const Hypothesis& right) { return left.cost < right.cost; });
  const float min_cost = candidates[0].cost;
  std::vector<Hypothesis> beam;
  for (Hypothesis& candidate : candidates) {
    const auto has_same_index = [&](const Hypothesis& other) { return other.next_index == candidate.next_index; };
    candidate.cost -= min_cost;
    if (beam.size() < beam_width && std::none_of(beam.begin(), beam.end(), has_same_index)) beam.push_back(candidate);
  }
  return beam;
}

void TextAligner::add_word(std::string_view separator, std::string_view word) {
  const int predicted_index = beam_[0].next_index;
  beam_ = extend_beam(word, false);
  const int first_index = beam_[0].next_index - beam_[0].matched_word_count;
  for (int index = first_index; index < beam_[0].next_index; ++index) {
    is_word_used_[index] = true;
    if (first_index != predicted_index) continue;
    separators_.record(expected_->get_separator(index), expected_->get_word(index),
                       index == first_index ? separator : "");
  }
}

std::string TextAligner::predict_separator(int index) const {
  const std::string_view next_word = index < expected_->get_word_count() ? expected_->get_word(index) : "";
  return separators_.predict(expected_->get_separator(index), next_word);
}

// The rest of the separator before word `index`, of which the answer has `written`.
std::string TextAligner::complete_separator(int index, std::string_view written) const {
  for (const std::string& separator : {predict_separator(index), std::string(expected_->get_separator(index))}) {
    if (starts_with(separator, written)) return separator.substr(written.size());
  }
  return is_complete_separator(written) ? "" : " ";
}

std::string TextAligner::predict_continuation(std::string_view answer, int max_word_count) {
  const int answer_size = static_cast<int>(answer.size());
  Range word = find_next_word(answer, aligned_size_);
  for (; word.end < answer_size; word = find_next_word(answer, word.end)) {
    add_word(answer.substr(aligned_size_, word.begin - aligned_size_), answer.substr(word.begin, word.size()));
    aligned_size_ = word.end;
  }

  const bool ends_in_word = word.size() > 0;
  const Hypothesis best = ends_in_word ? extend_beam(answer.substr(word.begin), true)[0] : beam_[0];
  std::string text(best.remainder);
  text += complete_separator(best.next_index, ends_in_word ? "" : answer.substr(aligned_size_));
  const int end_index = std::min(best.next_index + max_word_count, expected_->get_word_count());
  for (int index = best.next_index; index < end_index; ++index) {
    text += expected_->get_word(index);
    text += predict_separator(index + 1);
  }
  return text;
}

}  // namespace qwren
