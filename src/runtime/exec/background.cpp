#include "runtime/exec/background.hpp"

#include <chrono>
#include <exception>
#include <utility>

namespace syclone::runtime {

void Background::offer(std::function<void()> job) {
  {
    const std::scoped_lock lock(mutex_);
    job_ = std::move(job);
    has_job_ = true;
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }
  offered_.notify_one();
}

std::function<void()> Background::take(const std::stop_token& stop) {
  // A thread that is woken often lands on its waker's core, and the two then take turns.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  while (!has_job_ && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  std::unique_lock lock(mutex_);
  offered_.wait(lock, stop, [&] { return has_job_.load(); });
  has_job_ = false;
  return stop.stop_requested() ? nullptr : std::exchange(job_, nullptr);
}

void Background::serve(const std::stop_token& stop) {
  while (const std::function<void()> job = take(stop)) {
    try {
      job();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever needs the work meets
                                       // the error again.
    }
  }
}

}  // namespace syclone::runtime
