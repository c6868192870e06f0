// The processes that `mpirun` or `srun` has started together. MPI is loaded only then.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "distributed/collectives.hpp"
#include "syclone/tensor.hpp"

namespace syclone {

/// Collectives that never hang: a wait that lasts too long throws `Error`, as does every call after
/// that. One thread at a time may use it.
class Ranks {
 public:
  /// Null if this process was started alone.
  static Ranks* join();
  static void leave();

  /// What a rank is about to do together with the others.
  enum class Call : std::uint8_t { leave, start, step, sum };

  /// Checks that the ranks agree, before each call. Throws `Error` if another rank has ended or
  /// makes another call, which would otherwise be a wait. Says whether all have the same `value`.
  bool agree(Call call, std::uint64_t value);

  /// These two work in place, on dense tensors that the host can reach. While `is_idle` is false,
  /// the wait leaves the core to other threads. A broadcast is from rank 0.
  void sum(const Tensor& tensor, const std::atomic<bool>& is_idle = always);
  void broadcast(const Tensor& tensor);

  [[nodiscard]] int rank() const { return collectives_->rank(); }
  [[nodiscard]] int size() const { return collectives_->size(); }

  /// This rank's number among those on its machine.
  [[nodiscard]] int local_rank() const { return collectives_->local_rank(); }

  /// The cores that a rank may run on. Launchers give two ranks either the same cores or disjoint
  /// ones, so the first core identifies the set.
  struct Cores {
    std::int64_t first;
    std::int64_t count;
  };
  static Cores own_cores();

  /// Those of each rank on this machine.
  [[nodiscard]] const std::vector<Cores>& local_cores() const { return local_cores_; }

 private:
  static inline const std::atomic<bool> always{true};

  explicit Ranks(int expected_size);

  /// Calls `start`, and waits until the operation that it has started ends.
  template <class Start>
  void complete(const Start& start, const std::atomic<bool>& is_idle);

  double timeout_;  ///< In seconds.
  std::unique_ptr<Collectives> collectives_;
  std::vector<Cores> local_cores_;
  bool is_broken_ = false;
};

}  // namespace syclone
