// Parses a grammar byte by byte, as a lazily constructed DFA over sets of parse stacks. A state is an integer, and
// testing a token costs one table lookup per byte.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <tuple>

#include "models/grammar/grammar.h"

namespace qwren::schema {

class Matcher {
 public:
  using State = int;
  static constexpr State dead = 0;
  static constexpr size_t max_parse_stack_count = 20'000;

  // `grammar` must outlive the matcher.
  Matcher(const Grammar& grammar, RuleId root);

  // Constructing states is a matcher's only cost in time and memory. Its budget grows with the length of the text.
  void extend_step_budget(size_t token_count) { step_budget_ += 50'000 * token_count; }

  State start() const { return start_; }
  State get_start_state(RuleId rule) {
    return grammar_.get_rules()[rule].is_productive ? compute_epsilon_closure({intern_frame(rule, 0, no_frame)}) : dead;
  }
  // Every state except `dead` can reach a complete state.
  State next(State state, char byte) {
    const size_t slot = state * class_count_ + byte_classes_[static_cast<unsigned char>(byte)];
    return transitions_[slot] != unknown ? transitions_[slot] : compute_transition(state, byte, slot);
  }
  State next(State state, std::string_view bytes);

  bool is_complete(State state) const { return state != dead && states_[state].parse_stacks->front() == no_frame; }
  bool can_continue(State state) const { return state != dead && states_[state].parse_stacks->back() != no_frame; }
  // Returns how many arbitrary characters the current string can still take.
  int get_free_character_count(State state) const { return states_[state].free_character_count; }
  // Whether the text is inside a repeat that has not reached its `min_count`.
  bool is_below_min_count(State state) const;
  // Whether a closing quote would end a string that must differ from its array's other items.
  bool is_in_unique_item(State state) const;
  bool has_unique_items() const { return grammar_.unique_item_end >= 0; }
  bool has_bounded_unique_strings() const { return grammar_.has_bounded_unique_strings; }

 private:
  static constexpr State unknown = -1;

  // The top of a parse stack; stacks share their lower frames. `part_count` parts of `rule` are matched or in progress.
  using FrameId = int;
  static constexpr FrameId no_frame = -1;  // the parent of the root
  struct Frame {
    RuleId rule;
    int part_count;
    FrameId parent;
    FrameId previous = no_frame;  // In an unordered rule, the frame before the last element,
    int element = -1;             // and the index of that element.
    bool is_after_separator = false;
    State closure = unknown;  // of this frame alone
  };

  struct StateData {
    // Each stack is one parse of the text so far, and expects a byte. The first is `no_frame` if the text is complete.
    const std::vector<FrameId>* parse_stacks;
    int free_character_count;
  };

  FrameId intern_frame(RuleId rule, int part_count, FrameId parent);
  void consume_steps(size_t step_count);
  void expand_state_rule(FrameId id, std::vector<FrameId>& worklist);
  void expand_unordered_rule(FrameId id, std::vector<FrameId>& worklist);
  State compute_epsilon_closure(std::vector<FrameId> worklist);
  State get_frame_closure(FrameId id);
  State compute_transition(State state, char byte, size_t slot);

  const Grammar& grammar_;
  std::array<uint8_t, 256> byte_classes_{};  // No rule distinguishes the bytes of one class.
  size_t class_count_ = 1;
  std::vector<Frame> frames_;
  std::map<std::tuple<RuleId, int, FrameId>, FrameId> frame_ids_;
  std::map<std::pair<FrameId, int>, FrameId> element_frame_ids_;  // by predecessor and element, or -1 for the separator
  std::vector<StateData> states_;
  std::map<std::vector<FrameId>, State> state_ids_;
  std::vector<State> transitions_;
  State start_ = dead;
  size_t step_budget_ = 3'000'000;
};

}  // namespace qwren::schema
