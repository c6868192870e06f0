// Measuring where a run's time goes, and what a device can do.
#pragma once

#include <string>
#include <vector>

namespace syclone {

/// One launch in a profiled run.
struct KernelRecord {
  std::string kernel;
  std::string origin;  ///< The model's node, such as "node 'conv1' (Conv)".
  double seconds = 0;
  double operations = 0;  ///< Twice the multiply-adds of a product. Zero for other kernels.
  double bytes = 0;       ///< Of its operands and results, each counted once.

  /// What its node computes, if that can be done in several ways. Else empty.
  std::string problem{};
  std::vector<std::string> methods{};  ///< Those ways. The first is the untuned default.
  std::string method{};                ///< The one that ran.
};

/// The rates that bound a kernel whose data comes from memory.
struct Roofline {
  double operations_per_second = 0;
  double bytes_per_second = 0;
};

/// The fastest way that tuning found for one problem. Times are over all nodes that pose it.
struct TunedProblem {
  std::string problem;
  std::string method;
  double seconds = 0;
  std::string default_method;
  double default_seconds = 0;
};

}  // namespace syclone
