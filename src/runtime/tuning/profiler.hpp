// Timing each kernel of a run, and the limits that those times are compared with.
#pragma once

#include <span>
#include <vector>

#include "runtime/plan/plan.hpp"
#include "runtime/settings.hpp"

namespace syclone::runtime {

/// While it lives, the plans that this thread runs are timed launch by launch.
class Profiler {
 public:
  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Null unless this thread is being profiled.
  static Profiler* current();

  void run(Queue& queue, const Plan& plan, std::span<const Launch> launches,
           const Addresses& addresses);
  std::vector<KernelRecord> take_records() { return std::move(records_); }

 private:
  Profiler* outer_;
  std::vector<KernelRecord> records_;
};

/// Takes about a second.
Roofline measure_roofline(Device& device, const Settings& settings);

}  // namespace syclone::runtime
