// The plans of recently used shapes. On a GPU, a new plan costs more than several decode steps.
#pragma once

#include <algorithm>
#include <list>

#include "ggml/backend.h"

namespace qwren {

// `Entry` has a `shape` that compares for equality, a `plan`, and whatever values its user fills and reads.
template <class Entry>
class PlanCache {
 public:
  explicit PlanCache(const Backend& backend) : max_idle_bytes_(backend.get_scheduling_hints().plan_cache_bytes) {}

  // The result is valid until the next call.
  template <class Shape, class CreateEntry>
  Entry& get_entry(const Shape& shape, const CreateEntry& create_entry) {
    const auto has_shape = [&](const Entry& entry) { return entry.shape == shape; };
    const auto found = std::find_if(entries_.begin(), entries_.end(), has_shape);
    if (found == entries_.end()) {
      evict_from(entries_.begin());  // First, so that the new plan can reuse their memory.
      entries_.push_front(create_entry());
    } else if (found != entries_.begin()) {
      entries_.splice(entries_.begin(), entries_, found);
      evict_from(std::next(found));
    }
    return entries_.front();
  }

 private:
  // Each plan may also hold CUDA graphs, whose size is unknown.
  static constexpr int max_idle_count = 16;

  void evict_from(typename std::list<Entry>::iterator entry) {
    size_t bytes = 0;
    int count = 0;
    while (entry != entries_.end()) {
      const size_t entry_bytes = entry->plan->get_memory_bytes();
      if (count == max_idle_count || bytes + entry_bytes > max_idle_bytes_) {
        entry = entries_.erase(entry);
        continue;
      }
      bytes += entry_bytes;
      ++count;
      ++entry;
    }
  }

  size_t max_idle_bytes_;
  std::list<Entry> entries_;  // The most recently used come first.
};

}  // namespace qwren
