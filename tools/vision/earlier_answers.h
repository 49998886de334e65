// A batch's latest answers, as the expected text of its next items.
#pragma once

#include <deque>

#include "models/engine/text/text_generation.h"

namespace qwren::tools {

class EarlierAnswers {
 public:
  void add_answer(std::string_view answer) {
    constexpr size_t max_answer_count = 8, max_answer_bytes = 8 << 10;
    answers_.emplace_front(answer.substr(0, max_answer_bytes));
    if (answers_.size() > max_answer_count) answers_.pop_back();
  }

  // The latest answer comes first, where an alignment starts.
  void add_source_to(TextGeneration& generation) const {
    if (answers_.empty() || generation.draft_mode == DraftMode::never) return;
    std::string text;
    for (const std::string& answer : answers_) text += answer + '\n';
    generation.expected_texts.push_back(make_ready_source(std::make_shared<ExpectedText>(text)));
  }

 private:
  std::deque<std::string> answers_;
};

}  // namespace qwren::tools
