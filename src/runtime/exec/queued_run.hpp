// Runs on a stream, which may fail after their call has returned.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/fork.hpp"
#include "device/device.hpp"
#include "syclone/tensor.hpp"

namespace syclone::runtime {

/// One such run, as its results know it. Any number of threads may use it at once.
class QueuedRun {
 public:
  /// Waits for the run, and throws its `Error` if it failed.
  void wait();

  /// Makes later work on `stream` wait for it.
  void precede(Stream stream) const { end_->precede(stream); }

  enum class Status : std::uint8_t { undecided, sound, failed };

  /// Does not wait. A run that cannot fail is sound from the start.
  Status status();

  /// Waits, and does not throw for a failed run.
  Status finish();

  /// Whether `wait` has thrown.
  [[nodiscard]] bool is_reported() const { return is_reported_; }

 private:
  friend class RunLedger;

  std::unique_ptr<Event> end_;
  std::shared_ptr<std::int32_t> verdict_;  ///< Null if it cannot fail.
  std::atomic<bool> is_reported_ = false;

  Mutex mutex_;
  Status status_ = Status::sound;
  std::vector<std::string> faults_;
  std::vector<std::shared_ptr<QueuedRun>> causes_;  ///< Dropped once decided, to end the chain.
  std::string message_;
};

/// The runs that one queue has under way, and the memory for their verdicts.
class RunLedger {
 public:
  explicit RunLedger(Device& device) : device_(device) {}

  /// Queues the end of a run that read `inputs`, and whose kernels may have put the number of one
  /// of `faults` in `fault_flag`. If it failed, `outputs` are overwritten.
  std::shared_ptr<QueuedRun> conclude(Queue& queue, std::int32_t* fault_flag,
                                      const std::vector<std::string>& faults,
                                      std::span<const Tensor> inputs,
                                      std::span<const Tensor> outputs);

 private:
  std::shared_ptr<std::int32_t> allocate_verdict();

  Device& device_;
  std::deque<std::shared_ptr<QueuedRun>> undecided_;  ///< The device may yet touch their verdicts.
  std::vector<std::shared_ptr<void>> pages_;          ///< The last is the one in use.
  std::size_t used_ = 0;
};

/// Orders work on `stream`, or else the host, after the runs that write `tensors`. The host also
/// gets their errors.
void await_producers(std::span<const Tensor> tensors, std::optional<Stream> stream);

}  // namespace syclone::runtime
