#include "models/grammar/matcher.h"

#include <algorithm>
#include <unordered_set>

#include "ggml/base/error.h"

namespace qwren::schema {

Matcher::Matcher(const Grammar& grammar, RuleId root) : grammar_(grammar) {
  std::unordered_set<ByteSet> distinct;
  for (const Rule& rule : grammar.get_rules()) {
    if (rule.kind != Rule::byte || !distinct.insert(rule.bytes).second) continue;
    std::array<int, 512> split_classes{};  // For each class and membership, the new class index plus one.
    class_count_ = 0;
    for (int byte = 0; byte < 256; ++byte) {
      int& split_class = split_classes[2 * byte_classes_[byte] + (rule.bytes[byte] ? 1 : 0)];
      if (split_class == 0) {
        ++class_count_;
        split_class = static_cast<int>(class_count_);
      }
      byte_classes_[byte] = static_cast<uint8_t>(split_class - 1);
    }
  }
  compute_epsilon_closure({});
  start_ = get_start_state(root);
}

Matcher::FrameId Matcher::intern_frame(RuleId rule, int part_count, FrameId parent) {
  const auto [entry, is_new] = frame_ids_.try_emplace({rule, part_count, parent}, static_cast<FrameId>(frames_.size()));
  if (is_new) frames_.push_back({rule, part_count, parent});
  return entry->second;
}

void Matcher::consume_steps(size_t step_count) {
  if (step_budget_ < step_count)
    throw_invalid_input("the schema is too ambiguous: parsing the text exceeds the matcher's step budget");
  step_budget_ -= step_count;
}

// A frame's `part_count` is the length of the text so far, or 0 if there is no maximum.
void Matcher::expand_state_rule(FrameId id, std::vector<FrameId>& worklist) {
  const std::vector<Rule>& rules = grammar_.get_rules();
  const Frame frame = frames_[id];
  const Rule& rule = rules[frame.rule];
  if (rule.distance == 0) worklist.push_back(frame.parent);
  const int length = rule.max_count == unbounded ? 0 : frame.part_count + 1;
  for (size_t i = 0; i < rule.parts.size(); i += 2) {
    const RuleId character = rule.parts[i], target = rule.parts[i + 1];
    if (rules[character].is_productive && rules[target].distance <= rule.max_count - length)
      worklist.push_back(intern_frame(character, 0, intern_frame(target, length, frame.parent)));
  }
}

// The elements so far are a linked list of frames, so adding one takes constant memory.
void Matcher::expand_unordered_rule(FrameId id, std::vector<FrameId>& worklist) {
  const std::vector<Rule>& rules = grammar_.get_rules();
  const Frame frame = frames_[id];
  const Rule& rule = rules[frame.rule];
  const int element_count = static_cast<int>(rule.parts.size()) - 1;
  consume_steps((element_count + frame.part_count) / 8);
  std::vector<bool> is_used(element_count);
  int next_required = 0;
  for (FrameId used = id; frames_[used].element >= 0; used = frames_[used].previous) {
    is_used[frames_[used].element] = true;
    if (frames_[used].element < rule.required_count) ++next_required;
  }
  if (rule.is_last_repeatable) is_used.back() = false;
  const int missing_count = rule.required_count - next_required;
  const bool needs_separator = frame.part_count > 0 && !frame.is_after_separator;
  if (!frame.is_after_separator && missing_count == 0 && frame.part_count >= rule.min_count)
    worklist.push_back(frame.parent);
  const auto intern_successor = [&](int key, const Frame& successor) {
    const auto [entry, is_new] = element_frame_ids_.try_emplace({id, key}, static_cast<FrameId>(frames_.size()));
    if (is_new) frames_.push_back(successor);
    return entry->second;
  };
  const bool allows_optional = frame.part_count + missing_count < rule.max_count;
  for (int element = 0; element < element_count; ++element) {
    const bool is_allowed =
        element < rule.required_count ? element == next_required : allows_optional && !is_used[element];
    if (!is_allowed || !rules[rule.parts[element]].is_productive) continue;
    if (needs_separator) {
      Frame separated = frame;
      separated.is_after_separator = true;
      separated.closure = unknown;
      worklist.push_back(intern_frame(rule.parts.back(), 0, intern_successor(-1, separated)));
      return;
    }
    const FrameId successor = intern_successor(element, {frame.rule, frame.part_count + 1, frame.parent, id, element});
    worklist.push_back(intern_frame(rule.parts[element], 0, successor));
  }
}

// Enters and leaves rules until every parse stack expects a byte.
Matcher::State Matcher::compute_epsilon_closure(std::vector<FrameId> worklist) {
  const std::vector<Rule>& rules = grammar_.get_rules();
  std::unordered_set<FrameId> visited;
  std::vector<FrameId> parse_stacks;
  int free_character_count = 0;
  while (!worklist.empty()) {
    const FrameId id = worklist.back();
    worklist.pop_back();
    if (!visited.insert(id).second) continue;
    consume_steps(1);
    if (visited.size() > max_parse_stack_count)
      throw_invalid_input("the schema allows over ", max_parse_stack_count, " simultaneous parses of one text");
    if (id == no_frame || rules[frames_[id].rule].kind == Rule::byte) {
      parse_stacks.push_back(id);
      continue;
    }
    const Frame frame = frames_[id];
    const Rule& rule = rules[frame.rule];
    const auto enter = [&](RuleId part, FrameId continuation) {
      if (rules[part].is_productive) worklist.push_back(intern_frame(part, 0, continuation));
    };
    const auto sequence_length = static_cast<int>(rule.parts.size());
    if (rule.kind == Rule::choice) {
      for (const RuleId part : rule.parts) enter(part, frame.parent);
    } else if (rule.kind == Rule::state) {
      expand_state_rule(id, worklist);
    } else if (rule.kind == Rule::unordered) {
      expand_unordered_rule(id, worklist);
    } else if (rule.kind == Rule::sequence) {
      if (sequence_length == 0) worklist.push_back(frame.parent);
      if (sequence_length > 0)
        enter(rule.parts[frame.part_count], frame.part_count + 1 == sequence_length
                                                ? frame.parent
                                                : intern_frame(frame.rule, frame.part_count + 1, frame.parent));
    } else {
      if (frame.part_count >= rule.min_count) worklist.push_back(frame.parent);
      if (frame.part_count == rule.max_count) continue;
      // Without a maximum, counting past the minimum would only create redundant states.
      const bool should_count = rule.max_count != unbounded || frame.part_count < rule.min_count;
      enter(rule.parts[0], should_count ? intern_frame(frame.rule, frame.part_count + 1, frame.parent) : id);
      if (rule.parts[0] == grammar_.any_character)
        free_character_count = std::max(free_character_count, rule.max_count - frame.part_count);
    }
  }

  std::sort(parse_stacks.begin(), parse_stacks.end());
  const auto [entry, is_new] = state_ids_.try_emplace(std::move(parse_stacks), static_cast<State>(states_.size()));
  if (is_new) {
    states_.push_back({&entry->first, free_character_count});
    transitions_.resize(states_.size() * class_count_, unknown);
  }
  return entry->second;
}

// Inside a string, most byte classes continue at the same frame, so its closure is cached.
Matcher::State Matcher::get_frame_closure(FrameId id) {
  if (id == no_frame) return compute_epsilon_closure({id});
  if (frames_[id].closure == unknown) {
    const State closure = compute_epsilon_closure({id});  // may reallocate `frames_`
    frames_[id].closure = closure;
  }
  return frames_[id].closure;
}

Matcher::State Matcher::compute_transition(State state, char byte, size_t slot) {
  std::vector<FrameId> worklist;
  for (const FrameId id : *states_[state].parse_stacks) {
    if (id == no_frame || !grammar_.get_rules()[frames_[id].rule].bytes[static_cast<unsigned char>(byte)]) continue;
    worklist.push_back(frames_[id].parent);
  }
  State found = dead;
  if (worklist.size() == 1) {
    found = get_frame_closure(worklist[0]);
  } else if (!worklist.empty()) {
    found = compute_epsilon_closure(std::move(worklist));
  }
  transitions_[slot] = found;
  return found;
}

Matcher::State Matcher::next(State state, std::string_view bytes) {
  for (const char byte : bytes) state = next(state, byte);
  return state;
}

bool Matcher::is_in_unique_item(State state) const {
  const std::vector<FrameId>& stacks = *states_[state].parse_stacks;
  return std::any_of(stacks.begin(), stacks.end(),
                     [&](FrameId id) { return id != no_frame && frames_[id].rule == grammar_.unique_item_end; });
}

bool Matcher::is_below_min_count(State state) const {
  for (FrameId id : *states_[state].parse_stacks) {
    for (; id != no_frame; id = frames_[id].parent) {
      if (frames_[id].part_count < grammar_.get_rules()[frames_[id].rule].min_count) return true;
    }
  }
  return false;
}

}  // namespace qwren::schema
