#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace syclone::runtime {

/// A thread for work that may as well be left undone. It starts with the first job.
class Background {
 public:
  /// Replaces the job that is waiting, if there is one. What a job throws is dropped.
  void offer(std::function<void()> job);

 private:
  /// Null once it is to stop.
  std::function<void()> take(const std::stop_token& stop);
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any offered_;
  std::function<void()> job_;
  std::atomic<bool> has_job_ = false;
  std::jthread thread_;
};

}  // namespace syclone::runtime
