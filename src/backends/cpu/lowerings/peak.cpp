// The compute roof of the CPU's roofline.
#include "device/peak.hpp"
#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/kernels.hpp"

namespace syclone::cpu {
namespace {

std::optional<PeakLaunch> launch_peak(const Target& target) {
  const Peak peak{target.compute_units};
  return PeakLaunch{Launch(peak), peak.operations()};
}

[[maybe_unused]] const bool has_peak = peak_launch.add(kernels, launch_peak);

}  // namespace
}  // namespace syclone::cpu
