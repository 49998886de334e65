// Follows an answer through an expected text, to predict how it continues. The alignment is a Viterbi beam search over
// words, with substitutions, insertions, deletions and jumps, so its cost per word does not grow with either text.
#pragma once

#include "models/engine/text/drafts/expected_text.h"
#include "models/engine/text/drafts/separator_model.h"

namespace qwren {

class TextAligner {
 public:
  explicit TextAligner(std::shared_ptr<const ExpectedText> expected);

  // Returns at most `max_word_count` words. `answer` is well-formed UTF-8, and extends that of the previous call.
  std::string predict_continuation(std::string_view answer, int max_word_count);

 private:
  // An alignment of the answer up to its latest word.
  struct Hypothesis {
    int next_index = 0;            // of the expected word that follows
    float cost = 0;                // a negative log-probability
    int matched_word_count = 0;    // the expected words that the latest word spells; 0 if it is wrong or extra
    std::string_view remainder{};  // of the last of those, if the latest word may be unfinished
  };

  std::optional<Hypothesis> match_word(int index, std::string_view word, bool is_prefix, float cost) const;
  // The beam after `word`, best first. With `is_prefix`, the answer may still extend the word.
  std::vector<Hypothesis> extend_beam(std::string_view word, bool is_prefix) const;
  void add_word(std::string_view separator, std::string_view word);
  std::string predict_separator(int index) const;
  std::string complete_separator(int index, std::string_view written) const;

  std::shared_ptr<const ExpectedText> expected_;
  std::vector<Hypothesis> beam_{{}};
  std::vector<bool> is_word_used_;
  SeparatorModel separators_;
  int aligned_size_ = 0;  // of the answer, in bytes
};

}  // namespace qwren
