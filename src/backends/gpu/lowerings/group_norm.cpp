// Group and instance norms of channels-last images on a GPU.
#include "ops/nn/group_norm.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/norms.hpp"
#include "device/lowerings.hpp"

namespace syclone::gpu {
namespace {

constexpr int norm_group_size = GroupNorm<quad>::group_size;

int run_width(std::int64_t channels) { return channels % 8 == 0 ? 8 : quad; }

/// The narrowest strip of `wanted` channels or more that a work-group can take, or else the widest.
std::optional<std::int64_t> find_strip(std::int64_t channels, std::int64_t group_channels,
                                       std::int64_t wanted) {
  const std::int64_t width = run_width(channels);
  const std::int64_t unit = std::lcm(group_channels, width);
  const std::int64_t most = std::min(channels, norm_group_size * std::min(group_channels, width));
  std::optional<std::int64_t> found;
  for (std::int64_t strip = unit; strip <= most && found.value_or(0) < wanted; strip += unit) {
    if (channels % strip == 0) found = strip;
  }
  return found;
}

bool supports_group_norm(const ops::GroupNorm& op, const Fit& fit) {
  const std::int64_t channels = fit.operands[0].shape.back().value();
  return find_strip(channels, channels / op.groups, 1).has_value();
}

template <int Width>
void launch_group_norm(Emitter& emit, const ops::PendingGroupNorm& pending) {
  constexpr std::int64_t one_pass = std::int64_t{norm_group_size} * Width;
  constexpr std::int64_t max_parts = 512;
  const GroupNormProblem& p = pending.outline;
  const std::int64_t units = emit.target().compute_units;
  // One launch does it all if narrow strips are short, or are many and stay in the cache.
  std::int64_t strip = find_strip(p.channels, p.group_channels, 16).value();
  std::int64_t parts = 1;
  const bool fills_device = std::int64_t{p.images} * (p.channels / strip) >= units;
  if (strip * p.pixels > (fills_device ? 32 : 8) * one_pass) {
    strip = find_strip(p.channels, p.group_channels, 64).value();
    const std::int64_t passes = ceil_div(strip * p.pixels, one_pass);
    const std::int64_t filling = ceil_div(8 * units, p.images * (p.channels / strip));
    // The error of a work-item's sums grows with their length.
    parts =
        std::max(std::min({filling, passes / 8, max_parts}), ceil_div<std::int64_t>(passes, 256));
  }
  const auto launch = [&](bool writes, const std::optional<View>& summaries) {
    emit.launch([=, strips = Divisor(p.channels / strip), parts = Divisor(parts)](Binder& bind) {
      const void* const stored = !summaries ? nullptr
                                 : writes   ? bind.read(*summaries).data
                                            : bind.write(*summaries).data;
      return GroupNorm<Width>{pending(bind, writes),
                              static_cast<Summary*>(const_cast<void*>(stored)), strips, parts};
    });
  };
  if (parts == 1) return launch(true, std::nullopt);
  const View summaries = emit.allocate(
      DType::float32,
      {p.images, parts, p.channels / p.group_channels, sizeof(Summary) / sizeof(float)});
  launch(false, summaries);
  launch(true, summaries);
}

View lower_group_norm(const ops::GroupNorm& op, Lowering& lowering) {
  const ops::PendingGroupNorm pending(op, lowering);
  (run_width(pending.outline.channels) == quad ? launch_group_norm<quad>
                                               : launch_group_norm<8>)(lowering.emitter(), pending);
  return pending.result;
}

[[maybe_unused]] const bool has_group_norm =
    add_lowering(kernels, lower_group_norm, supports_group_norm);

}  // namespace
}  // namespace syclone::gpu
