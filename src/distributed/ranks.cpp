#include "distributed/ranks.hpp"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "backends/cpu/cores.hpp"
#include "core/error.hpp"
#include "core/shape.hpp"
#include "distributed/launcher.hpp"

namespace syclone {
namespace {

std::mutex joining;
Ranks* joined = nullptr;
pid_t joined_by = 0;
bool has_left_early = false;

/// MPICH's launcher may kill the other ranks before they report the loss, and would then take the
/// job's status from this rank alone.
void leave_at_exit(int status, void* /*argument*/) {
  Ranks::leave();
  if (status != 0 || !has_left_early || joined_by != getpid()) return;
  std::fputs("syclone: this rank has ended while others go on\n", stderr);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

Collectives::Buffer buffer_of(const Tensor& tensor) {
  return {tensor.data(), to_int32(tensor.size()), tensor.dtype()};
}

}  // namespace

Ranks::Ranks(int expected_size) : timeout_(read_timeout()), collectives_(open_collectives()) {
  require(size() == expected_size, expected_size, " ranks were started, but MPI has joined ",
          size(), ": use `srun --mpi=pmix`, or the `mpirun` of the library that is loaded");
  const Cores own = own_cores();
  const auto numbers = collectives_->gather_locally(std::array{own.first, own.count});
  for (std::size_t at = 0; at < numbers.size(); at += 2)
    local_cores_.push_back({numbers[at], numbers[at + 1]});
}

Ranks::Cores Ranks::own_cores() {
  std::array<cpu_set_t, 8> allowed{};  // One set holds 1024 cores.
  sched_getaffinity(0, sizeof allowed, allowed.data());
  std::size_t first = 0;
  while (first < allowed.size() * CPU_SETSIZE &&
         !CPU_ISSET_S(first, sizeof allowed, allowed.data()))
    ++first;
  return {static_cast<std::int64_t>(first), cpu::usable_cores()};
}

Ranks* Ranks::join() {
  const int size = count_launched_ranks();
  if (size <= 1) return nullptr;
  const std::scoped_lock lock(joining);
  if (joined == nullptr) {
    joined = new Ranks(size);  // MPI cannot begin twice, so this is for good.
    joined_by = getpid();
    require(on_exit(leave_at_exit, nullptr) == 0, "cannot have MPI end at exit");
  }
  return joined;
}

/// A launcher takes a rank that exits without shutting MPI down to have failed, and ends the job.
void Ranks::leave() {
  const std::scoped_lock lock(joining);
  if (joined == nullptr || joined->is_broken_ || joined_by != getpid()) return;
  if (!joined->collectives_->is_running()) return;
  try {
    // The first rank may have much left to do, and `mpirun` notices if it dies.
    if (find_launcher() != Launcher::other) joined->timeout_ = HUGE_VAL;
    joined->agree(Call::leave, 0);
    joined->collectives_->shut_down();
  } catch (const Error&) {
    has_left_early = true;
  }
  joined->is_broken_ = true;
}

template <class Start>
void Ranks::complete(const Start& start, const std::atomic<bool>& is_idle) {
  using Clock = std::chrono::steady_clock;
  constexpr double eager_seconds = 0.1;
  // An operation that fails stays in flight, so no other may follow it.
  require(!std::exchange(is_broken_, true), "the ranks have lost each other");
  start();
  const auto began = Clock::now();
  while (!collectives_->poll()) {
    const double waited = std::chrono::duration<double>(Clock::now() - began).count();
    if (waited >= timeout_) {
      fail("another rank has not answered in ", static_cast<int>(timeout_),
           " s: it may have died. SYCLONE_MPI_TIMEOUT sets that limit");
    }
    if (is_idle && waited < eager_seconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  is_broken_ = false;
}

bool Ranks::agree(Call call, std::uint64_t value) {
  // The maximum of a number's complement is the complement of its minimum. So one reduction gives
  // both the maximum and the minimum, which are equal only if all ranks have the same number.
  const auto code = static_cast<std::int64_t>(call);
  const auto bits = static_cast<std::int64_t>(value);
  std::array numbers{code, ~code, bits, ~bits};
  const Collectives::Buffer buffer{numbers.data(), numbers.size(), DType::int64};
  complete([&] { collectives_->start_all_reduce(buffer, Collectives::Reduction::maximum); },
           always);
  is_broken_ = numbers[0] != ~numbers[1];
  require(!is_broken_, ~numbers[1] == static_cast<std::int64_t>(Call::leave)
                           ? "another rank has ended"
                           : "the ranks have not made the same calls in the same order");
  return numbers[2] == ~numbers[3];
}

void Ranks::sum(const Tensor& tensor, const std::atomic<bool>& is_idle) {
  complete([&] { collectives_->start_all_reduce(buffer_of(tensor), Collectives::Reduction::sum); },
           is_idle);
}

void Ranks::broadcast(const Tensor& tensor) {
  complete([&] { collectives_->start_broadcast(buffer_of(tensor)); }, always);
}

}  // namespace syclone
