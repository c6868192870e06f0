#include "backends/cpu/thread_pool.hpp"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "backends/cpu/cores.hpp"
#include "backends/cpu/kernels.hpp"
#include "core/interrupt.hpp"

namespace syclone::cpu {
namespace {

/// Two cache lines, since x86 fetches them in pairs.
constexpr std::size_t unshared = 128;

/// How long a worker stays awake for the next run. Waking one takes some tens of microseconds.
constexpr std::chrono::microseconds linger{300};

/// Spins briefly, then lets other threads have the core, as the awaited one may need it.
template <class Condition>
void spin_until(const Condition& condition) {
  for (int spins = 0; !condition();) {
    if (spins < 256) {
      ++spins;
      hwy::Pause();
    } else {
      std::this_thread::yield();
    }
  }
}

/// The threads that run one list of launches. Each member has a share of every launch's tasks,
/// which keeps data in its cache from one launch to the next, and then helps with the others'
/// from their far ends.
/// A launch waits for the tasks before it and not for threads, so a late member delays nobody.
class Team {
 public:
  Team(std::span<const Launch> launches, int size) : launches_(launches), cursors_(size) {}

  /// Member 0 returns when all is done, the others when nothing is left to start.
  void work(int member) {
    std::int64_t earlier_tasks = 0;
    for (std::uint64_t index = 0; index < launches_.size(); ++index) {
      const std::int64_t tasks = launches_[index].grid().groups;
      if (member == 0 || tasks > 1) {
        await(earlier_tasks);
        forget_scratch();
        std::int64_t ran = 0;
        for (int step = 0; step < std::ssize(cursors_); ++step) {
          ran += run_share(index, (member + step) % std::ssize(cursors_), step == 0);
        }
        if (ran != 0) finished_.fetch_add(ran, std::memory_order_release);
      }
      earlier_tasks += tasks;
    }
    if (member == 0) await(earlier_tasks);
  }

  /// Makes the members leave after the tasks that they are in.
  void cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  /// `work` for the other members. They also leave a long task, where it calls `poll_interrupt`.
  void help(int member) {
    struct Cancelled {};
    const std::function<void()> leave = [this] {
      if (is_cancelled()) throw Cancelled{};
    };
    const InterruptScope scope(leave);
    try {
      work(member);
    } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): member 0 has the cause.
    }
  }

 private:
  /// A launch's index in the high half, and a count within that launch in the low one.
  class Counter {
   public:
    /// Gives the count and raises it, unless it has reached `limit` or the launch is over.
    std::optional<std::int64_t> take(std::uint64_t index, std::uint64_t limit) {
      const std::uint64_t start = index << 32;
      for (std::uint64_t seen = value_.load(std::memory_order_relaxed); seen < start + limit;) {
        const std::uint64_t next = std::max(seen, start);
        if (value_.compare_exchange_weak(seen, next + 1, std::memory_order_relaxed))
          return next - start;
      }
      return std::nullopt;
    }

   private:
    std::atomic<std::uint64_t> value_{0};
  };

  /// How many tasks of a share are taken, and how many of those by others than its owner.
  struct alignas(unshared) Cursor {
    Counter taken;
    Counter stolen;
  };

  [[nodiscard]] bool is_cancelled() const { return cancelled_.load(std::memory_order_relaxed); }

  void await(std::int64_t tasks) const {
    spin_until([&] {
      if (finished_.load(std::memory_order_acquire) >= tasks || is_cancelled()) return true;
      poll_interrupt();
      return false;
    });
  }

  /// Runs what is left of one member's share, and returns how many tasks that was.
  std::int64_t run_share(std::uint64_t index, std::int64_t owner, bool is_own) {
    const Launch& launch = launches_[index];
    const std::int64_t first = ceil_div(launch.grid().groups * owner, std::ssize(cursors_));
    const std::int64_t count =
        ceil_div(launch.grid().groups * (owner + 1), std::ssize(cursors_)) - first;
    Cursor& cursor = cursors_[owner];
    std::int64_t ran = 0;
    for (; count > 0 && !is_cancelled() && cursor.taken.take(index, count); ++ran) {
      launch.run_on_host(first +
                         (is_own ? ran : count - 1 - cursor.stolen.take(index, count).value_or(0)));
      poll_interrupt();
    }
    return ran;
  }

  alignas(unshared) std::atomic<std::int64_t> finished_{0};
  alignas(unshared) std::span<const Launch> launches_;
  std::vector<Cursor> cursors_;
  std::atomic<bool> cancelled_{false};
};

/// A thread that joins the teams it is invited to. It runs until the process ends.
class alignas(unshared) Worker {
 public:
  Worker() { std::thread(&Worker::serve, this).detach(); }

  /// Reserves the worker for one caller, until `release`.
  bool try_reserve() { return !reserved_.exchange(true, std::memory_order_acquire); }

  void invite(Team& team, int member) {
    team_ = &team;
    member_ = member;
    state_.store(State::invited);
    state_.notify_one();
  }

  /// Withdraws the invitation, or waits until the worker has left the team.
  void release() {
    State expected = State::invited;
    if (!state_.compare_exchange_strong(expected, State::idle)) {
      spin_until([&] { return state_.load() == State::idle; });
    }
    reserved_.store(false, std::memory_order_release);
  }

 private:
  enum class State : int { idle, invited, working };  // NOLINT(performance-enum-size): a futex.

  void serve() {
    pthread_setname_np(pthread_self(), "syclone");
    try {
      unbind_thread();
      scratch_memory();
    } catch (const std::exception&) {
      return;  // Teams do not wait for a member who never comes.
    }
    for (;;) {
      const auto bedtime = std::chrono::steady_clock::now() + linger;
      spin_until([&] {
        return state_.load() != State::idle || std::chrono::steady_clock::now() > bedtime;
      });
      state_.wait(State::idle);
      if (State expected = State::invited;
          state_.compare_exchange_strong(expected, State::working)) {
        team_->help(member_);
        state_.store(State::idle);
      }
    }
  }

  std::atomic<State> state_{State::idle};
  std::atomic<bool> reserved_{false};
  Team* team_ = nullptr;
  int member_ = 0;
};

class ThreadPool {
 public:
  /// Never destroyed. A forked child has none of its threads, and so starts a new pool.
  static ThreadPool& shared() {
    static ThreadPool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
      return new ThreadPool;
    }();
    return *pool;
  }

  /// The pool grows to the largest single request, so concurrent runs share its workers.
  std::vector<Worker*> reserve(std::size_t count) {
    std::vector<Worker*> reserved;
    reserved.reserve(count);
    const std::scoped_lock lock(mutex_);
    try {
      while (workers_.size() < count) workers_.emplace_back();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
    for (Worker& worker : workers_) {
      if (reserved.size() < count && worker.try_reserve()) reserved.push_back(&worker);
    }
    return reserved;
  }

 private:
  std::mutex mutex_;
  std::deque<Worker> workers_;
};

}  // namespace

void run_launches(std::span<const Launch> launches, int threads) {
  std::int64_t widest = 0;
  for (const Launch& launch : launches) widest = std::max(widest, launch.grid().groups);
  const std::int64_t wanted = std::min<std::int64_t>(threads, widest) - 1;
  const auto helpers = wanted > 0 ? ThreadPool::shared().reserve(wanted) : std::vector<Worker*>();
  if (helpers.empty()) {
    for (const Launch& launch : launches) {
      forget_scratch();
      for (std::int64_t task = 0; task < launch.grid().groups; ++task) {
        launch.run_on_host(task);
        poll_interrupt();
      }
    }
    return;
  }
  Team team(launches, static_cast<int>(helpers.size()) + 1);
  for (int member = 0; Worker* helper : helpers) helper->invite(team, ++member);
  std::exception_ptr interruption;
  try {
    team.work(0);
  } catch (...) {
    team.cancel();
    interruption = std::current_exception();
  }
  for (Worker* helper : helpers) helper->release();
  if (interruption) std::rethrow_exception(interruption);
}

}  // namespace syclone::cpu
