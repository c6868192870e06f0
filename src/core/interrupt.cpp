#include "core/interrupt.hpp"

#include <ctime>
#include <utility>

namespace syclone {
namespace {

constexpr std::chrono::milliseconds interval{50};

thread_local InterruptScope* innermost = nullptr;

std::chrono::nanoseconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

InterruptScope::InterruptScope(const std::function<void()>& poll)
    : poll_(poll), outer_(std::exchange(innermost, this)), due_(coarse_now() + interval) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void poll_interrupt() {
  InterruptScope* scope = innermost;
  if (scope == nullptr || !scope->poll_ || coarse_now() < scope->due_) return;
  scope->poll_();
  scope->due_ = coarse_now() + interval;
}

}  // namespace syclone
