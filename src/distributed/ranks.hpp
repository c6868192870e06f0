// The processes that `mpirun` or `srun` has started together. Open MPI is loaded only then.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "syclone/tensor.hpp"

namespace syclone::train {

/// One thread at a time may use it. A wait that lasts too long throws `Error`, as does every call
/// after that.
class Ranks {
 public:
  /// Null if this process was started alone.
  static Ranks* join();
  static void leave();

  enum class Errand : std::uint8_t { leaving, starting, stepping, summing };

  /// Begins each errand, so that a rank that has ended or does something else is an error and not a
  /// wait. Says whether all ranks have the same `fingerprint`.
  bool call_roll(Errand errand, std::uint64_t fingerprint);

  /// These two work in place, on dense tensors that the host can reach. While `is_idle` is false,
  /// the wait leaves the core to other threads.
  void sum(const Tensor& tensor, const std::atomic<bool>& is_idle = always);
  void take_from_first(const Tensor& tensor);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// Among those on this machine.
  [[nodiscard]] static int local_rank();

  /// The cores that a rank of this machine may run on. Launchers bind ranks to cores that are the
  /// same or apart, so the first one tells them.
  struct Cores {
    std::int64_t first;
    std::int64_t count;
  };
  static Cores own_cores();
  [[nodiscard]] const std::vector<Cores>& local_cores() const { return local_cores_; }

 private:
  static inline const std::atomic<bool> always{true};
  struct Library;

  explicit Ranks(int expected_size);
  void gather_cores();
  void reduce(void* data, std::int64_t count, void* type, void* operation,
              const std::atomic<bool>& is_idle);
  void await(void* request, const std::atomic<bool>& is_idle);

  const Library& mpi_;
  void* communicator_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
  std::vector<Cores> local_cores_;
  double patience_;  ///< In seconds.
  bool owns_mpi_ = false;
  bool is_broken_ = false;
};

}  // namespace syclone::train
