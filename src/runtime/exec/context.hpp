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
                                 std::optional<Stream> stream);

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
    int runs = 0;               ///< Of this plan, up to two.
    bool is_handed_on = false;  ///< It has served other plans, and may serve more.
  };

  bool grow(Block& block, std::size_t bytes);
  void* staging(std::size_t port, std::size_t bytes);
  void rebind(BoundPlan& bound, const Plan& plan, std::size_t step) const;

  /// Makes the latest launches those of a similar plan, which costs less than new ones.
  [[nodiscard]] bool can_hand_on(const std::shared_ptr<const Plan>& plan) const;
  void hand_on(BoundPlan& bound, const std::shared_ptr<const Plan>& plan);

  BoundPlan& bind(const std::shared_ptr<const Plan>& plan);
  void enqueue(const std::shared_ptr<const Plan>& plan, std::span<const Tensor> inputs,
               std::span<const Tensor> outputs);
  std::shared_ptr<QueuedRun> conclude(const Plan& plan, std::span<const Tensor> inputs,
                                      std::span<const Tensor> outputs);

  Device& device_;
  DeviceId id_;
  std::unique_ptr<Queue> queue_;
  std::shared_ptr<void> signals_;
  Block arena_;
  std::vector<Block> staging_;
  Addresses addresses_;
  std::list<BoundPlan> bound_;  ///< The most recently used first.
  std::deque<std::weak_ptr<const Plan>> left_behind_;
  RunLedger ledger_;
};

}  // namespace syclone::runtime
