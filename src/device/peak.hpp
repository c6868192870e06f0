// How a back end shows the highest rate of arithmetic that its device can reach.
#pragma once

#include <optional>

#include "device/hook.hpp"
#include "device/launch.hpp"

namespace syclone {

/// A kernel that does nothing but multiply and add, in registers.
struct PeakLaunch {
  Launch launch;
  double operations;
};

/// For a back end that has no such kernel, profiles take the rate of a large matrix product.
extern Hook<std::optional<PeakLaunch>(const Target&)> peak_launch;

}  // namespace syclone
