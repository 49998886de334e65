// A bound on a resource that requests reserve and release. Any thread may use it.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>

namespace qwren::tools {

class Quota {
 public:
  explicit Quota(size_t total) : total_(total) {}

  size_t get_total() const { return total_; }

 private:
  friend class Reservation;

  const size_t total_;
  std::mutex mutex_;
  std::condition_variable released_;
  size_t reserved_ = 0;
  size_t reserved_by_waiters_ = 0;  // the part of `reserved_` that is not released until a wait ends
};

class Reservation {
 public:
  enum class WaitResult { resized, timeout, deadlock };

  explicit Reservation(Quota& quota) : quota_(quota) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { try_resize(0); }

  size_t get_amount() const { return amount_; }

  // Returns false, with no change, if too little is free.
  bool try_resize(size_t amount);
  // Waits until enough is free. After a timeout it still counts as a waiter, until it is resized or destroyed.
  WaitResult wait_to_resize(size_t amount, int timeout_ms);

 private:
  bool resize_locked(size_t amount);

  Quota& quota_;
  size_t amount_ = 0;
  bool is_waiting_ = false;
};

}  // namespace qwren::tools
