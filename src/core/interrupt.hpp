// Letting a caller end a long run.
#pragma once

#include <chrono>
#include <functional>

namespace syclone {

/// While it lives, `poll_interrupt` on this thread calls `poll`, which may be empty or throw.
class InterruptScope {
 public:
  explicit InterruptScope(const std::function<void()>& poll);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void poll_interrupt();

  const std::function<void()>& poll_;
  InterruptScope* outer_;
  std::chrono::nanoseconds due_;
};

/// Cheap enough to call between tasks: it polls at most twenty times a second.
void poll_interrupt();

}  // namespace syclone
