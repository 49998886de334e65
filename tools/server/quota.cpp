#include "tools/server/quota.h"

namespace qwren::tools {

bool Reservation::resize_locked(size_t amount) {
  const size_t reserved = quota_.reserved_ - amount_ + amount;
  if (reserved > quota_.total_) return false;
  if (amount < amount_) quota_.released_.notify_all();
  if (is_waiting_) quota_.reserved_by_waiters_ -= amount_;
  is_waiting_ = false;
  quota_.reserved_ = reserved;
  amount_ = amount;
  return true;
}

bool Reservation::try_resize(size_t amount) {
  const std::lock_guard lock(quota_.mutex_);
  return resize_locked(amount);
}

// A wait begins only if `amount` fits beside what the other waiters hold. So the newest waiter can always proceed once
// the running requests have ended, and there is no deadlock.
Reservation::WaitResult Reservation::wait_to_resize(size_t amount, int timeout_ms) {
  std::unique_lock lock(quota_.mutex_);
  if (!is_waiting_) {
    if (quota_.reserved_by_waiters_ + amount > quota_.total_) return WaitResult::deadlock;
    quota_.reserved_by_waiters_ += amount_;
    is_waiting_ = true;
  }
  const bool is_resized =
      quota_.released_.wait_for(lock, std::chrono::milliseconds(timeout_ms), [&] { return resize_locked(amount); });
  return is_resized ? WaitResult::resized : WaitResult::timeout;
}

}  // namespace qwren::tools
