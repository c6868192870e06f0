// Keeping a forked child from waiting for threads that it does not have.
#pragma once

#include <atomic>
#include <mutex>

namespace syclone {

/// How many forks lie between the process that loaded the library and this one.
int fork_depth();

/// A mutex whose `lock` throws `Error` if a thread of the parent held it at the fork. That thread
/// never lets go, and may have left the data half changed.
class Mutex {
 public:
  void lock() {
    adopt();
    mutex_.lock();
  }
  bool try_lock() {
    adopt();
    return mutex_.try_lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  /// Checks it on its first use after a fork.
  void adopt();

  std::mutex mutex_;
  std::atomic<int> depth_ = fork_depth();
};

}  // namespace syclone
