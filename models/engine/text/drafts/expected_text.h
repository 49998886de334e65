// Text that an answer will probably resemble, indexed by word. It is immutable, so requests may share it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ggml/base/numbers.h"

namespace qwren {

// The first word of well-formed UTF-8 at or after `offset`; if there is none, an empty range at the end. A word is a
// run of letters and digits, or one letter of a script that is written without spaces.
Range find_next_word(std::string_view text, int offset);

class ExpectedText {
 public:
  static constexpr size_t max_bytes = 1 << 20;

  // Throws if `text` is larger than `max_bytes`. Invalid UTF-8 is replaced.
  explicit ExpectedText(std::string_view text);

  size_t get_byte_count() const { return text_.size() + words_.size() * (sizeof(Range) + sizeof(int)); }
  int get_word_count() const { return static_cast<int>(words_.size()); }
  std::string_view get_word(int index) const;
  // The spaces and punctuation before a word. For the index `get_word_count()`, those that end the text.
  std::string_view get_separator(int index) const;

  struct WordIndices {
    const int *first, *last;

    const int* begin() const { return first; }
    const int* end() const { return last; }
    int size() const { return static_cast<int>(last - first); }
  };
  // The words that equal `word`, or with `is_prefix` that start with it.
  WordIndices find_words(std::string_view word, bool is_prefix) const;

 private:
  std::string text_;
  std::vector<Range> words_;
  std::vector<int> sorted_indices_;  // of `words_`, by their text
};

// Returns null while the text is still being computed, and must not block.
using ExpectedTextSource = std::function<std::shared_ptr<const ExpectedText>()>;

inline ExpectedTextSource make_ready_source(std::shared_ptr<const ExpectedText> text) {
  return [text = std::move(text)] { return text; };
}

}  // namespace qwren
