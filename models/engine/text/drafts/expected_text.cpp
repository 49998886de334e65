#include "models/engine/text/drafts/expected_text.h"

#include <algorithm>
#include <numeric>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "models/common/unicode.h"

namespace qwren {
namespace {

// Thai, Lao, Tibetan and Myanmar; Khmer; Chinese and Japanese.
bool is_unspaced_script(char32_t code_point) {
  return (code_point >= 0x0E00 && code_point <= 0x109F) || (code_point >= 0x1780 && code_point <= 0x17FF) ||
         (code_point >= 0x2E80 && code_point <= 0x9FFF) || code_point >= 0x20000;
}

}  // namespace

Range find_next_word(std::string_view text, int offset) {
  const int size = static_cast<int>(text.size());
  Range word{offset, offset};
  while (word.end < size) {
    int next = word.end + 1;
    while (next < size && is_continuation_byte(text[next])) ++next;
    const char32_t code_point = decode_utf8(text.substr(word.end, next - word.end))[0];
    const CharClass char_class = classify(code_point);
    const bool is_alphanumeric = char_class == CharClass::letter || char_class == CharClass::number;
    const bool is_whole_word = is_alphanumeric && is_unspaced_script(code_point);
    if (word.size() > 0 && (!is_alphanumeric || is_whole_word)) break;
    if (!is_alphanumeric) word.begin = next;
    word.end = next;
    if (is_whole_word) break;
  }
  return word;
}

ExpectedText::ExpectedText(std::string_view text) {
  if (text.size() > max_bytes)
    throw_invalid_input("the expected text has ", text.size(), " bytes, and the limit is ", max_bytes);
  text_ = repair_utf8(text);
  for (Range word = find_next_word(text_, 0); word.size() > 0; word = find_next_word(text_, word.end))
    words_.push_back(word);
  words_.shrink_to_fit();
  sorted_indices_.resize(words_.size());
  std::iota(sorted_indices_.begin(), sorted_indices_.end(), 0);
  std::stable_sort(sorted_indices_.begin(), sorted_indices_.end(),
                   [this](int left, int right) { return get_word(left) < get_word(right); });
}

std::string_view ExpectedText::get_word(int index) const {
  return std::string_view(text_).substr(words_[index].begin, words_[index].size());
}

std::string_view ExpectedText::get_separator(int index) const {
  const size_t begin = index > 0 ? words_[index - 1].end : 0;
  const size_t end = index < get_word_count() ? words_[index].begin : text_.size();
  return std::string_view(text_).substr(begin, end - begin);
}

ExpectedText::WordIndices ExpectedText::find_words(std::string_view word, bool is_prefix) const {
  const size_t compared_size = is_prefix ? word.size() : std::string_view::npos;
  const auto compare = [&](int index) { return get_word(index).compare(0, compared_size, word); };
  const int* end = sorted_indices_.data() + sorted_indices_.size();
  const int* first = std::partition_point(sorted_indices_.data(), end, [&](int index) { return compare(index) < 0; });
  return {first, std::partition_point(first, end, [&](int index) { return compare(index) == 0; })};
}

}  // namespace qwren
