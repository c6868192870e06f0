// Checking that a device computes rightly, and how near it comes to its limits.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "syclone/device.hpp"
#include "syclone/measure.hpp"

namespace syclone {

/// One small model on the device, against the same on the CPU in fp32.
struct Comparison {
  std::string model;
  std::string precision;
  int size = 1;                        ///< What the model's sizes are multiplied by.
  std::vector<std::string> kernels{};  ///< Those that ran.

  /// The largest of an element, over that element's size plus the root mean square of all.
  double error = 0;
  double bound = 0;
  std::string failure{};  ///< What the device said, if it gave no result.

  [[nodiscard]] bool has_passed() const { return failure.empty() && error <= bound; }
};

/// The same at a size that fills the device.
struct Timing {
  std::string model;
  std::string precision;
  double seconds = 0;
  double floor_seconds = 0;  ///< What its kernels would take at the roofline.
};

struct DeviceCheck {
  DeviceInfo device;
  std::vector<std::pair<std::string, std::string>> facts;     ///< Its driver and its capabilities.
  std::vector<std::pair<std::string, Roofline>> rooflines{};  ///< For each precision that is timed.
  std::vector<Comparison> comparisons{};
  std::vector<Timing> timings{};
};

/// Compares a device with the CPU under each of its kernels' methods, and times it. Larger models
/// follow until `seconds` have passed. It also takes a device that sessions refuse.
DeviceCheck check_device(std::string_view name, double seconds = 60);

}  // namespace syclone
