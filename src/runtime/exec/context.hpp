// What one run at a time needs for itself: a queue, an arena, and launches bound to that arena.
#pragma once

#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/exec/queued_run.hpp"
#include "runtime/plan/plan.hpp"

namespace syclone::runtime {

/// When a run's call returns. By default that is once the run has ended.
struct Ordering {
  /// The run is in order with this stream, and goes on after the call.
  std::optional<Stream> stream{};
  /// It goes on after the call on the engine's own queue, if the device has events. That is for an
  /// engine that one thread uses at a time: its runs then follow each other.
  bool is_detached = false;
};

class Context {
 public:
  /// Contexts with different serial numbers draw different random numbers.
  Context(Device& device, int threads, std::uint32_t serial);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// `inputs` lie as the plan's key says; those that are not on the device are dense.
  /// `outputs` are dense, and may lie anywhere. Gives the run if it is still under way.
  std::shared_ptr<QueuedRun> run(const std::shared_ptr<const Plan>& plan,
                                 std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                 const Ordering& ordering);

  /// Makes space for the plan's intermediate values.
  void reserve(const Plan& plan);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    std::size_t bytes = 0;
  };

  struct BoundPlan {
    std::shared_ptr<const Plan> plan;
    Addresses addresses;
    std::vector<Launch> launches;
    std::unique_ptr<Recording> recording{};
    bool has_run = false;
  };

  bool grow(Block& block, std::size_t bytes);
  void* staging(std::size_t port, std::size_t bytes);
  void rebind(BoundPlan& bound, const Plan& plan, std::size_t step) const;

  BoundPlan& bind(const std::shared_ptr<const Plan>& plan);
  void enqueue(const std::shared_ptr<const Plan>& plan, std::span<const Tensor> inputs,
               std::span<const Tensor> outputs);

  Device& device_;
  DeviceId id_;
  std::size_t max_block_bytes_;
  std::unique_ptr<Queue> queue_;
  std::shared_ptr<void> signals_;
  std::shared_ptr<void> arrival_counters_;
  std::vector<Block> arena_;
  std::vector<Block> staging_;
  Addresses addresses_;
  std::list<BoundPlan> bound_;  ///< The most recently used first.

  RunLedger ledger_;
};

}  // namespace syclone::runtime
