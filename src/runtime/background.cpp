#include "runtime/background.hpp"

#include <exception>
#include <utility>

namespace syclone::runtime {

void Background::offer(std::function<void()> job) {
  {
    const std::scoped_lock lock(mutex_);
    job_ = std::move(job);
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }
  offered_.notify_one();
}

void Background::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (offered_.wait(lock, stop, [&] { return job_ != nullptr; }) && !stop.stop_requested()) {
    const std::function<void()> job = std::exchange(job_, nullptr);
    lock.unlock();
    try {
      job();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whoever needs the work meets
                                       // the error again.
    }
    lock.lock();
  }
}

}  // namespace syclone::runtime
