// Group and instance norms. A work-item keeps to one run of channels, and goes down the pixels.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/norms.hpp"

namespace syclone::gpu {
namespace {

constexpr int norm_threads = GroupNorm<quad>::group_size;

/// Merges `fetch(index)` for every `step`th index. Distances are taken from the first mean, so
/// equal elements give exactly their value, and close ones keep their digits.
template <class Fetch>
Summary merge_summaries(int first, int end, int step, const Fetch& fetch) {
  if (first >= end) return {};
  const float pivot = fetch(first).mean;
  float count = 0;
  float sum = 0;
  float squares = 0;
#pragma unroll 4
  for (int index = first; index < end; index += step) {
    const Summary part = fetch(index);
    const float distance = part.count != 0 ? part.mean - pivot : 0;
    count += part.count;
    sum += part.count * distance;
    squares += part.squares + part.count * distance * distance;
  }
  const float shift = count != 0 ? sum / count : 0;
  return {count, pivot + shift, squares - sum * shift};
}

/// Leaves each group's summary of `fetch(group, index)` in `merged`.
template <class Fetch>
void merge_groups(const WorkItem& item, const Divisor& groups, int count, Summary* merged,
                  const Fetch& fetch) {
  Summary* const parts = merged + norm_threads;
  const int slices = sycl::min(norm_threads / groups.value(), 32);
  std::uint32_t slice = item.thread();
  const int group = groups.peel(slice);
  if (static_cast<int>(slice) < slices)
    parts[item.thread()] =
        merge_summaries(slice, count, slices, [&](int index) { return fetch(group, index); });
  item.barrier();
  if (slice == 0)
    merged[group] = merge_summaries(
        0, slices, 1, [&](int index) { return parts[index * groups.value() + group]; });
  item.barrier();
}

/// A work-item's pixels, from the first on.
template <int Width>
struct Column {
  static constexpr int in_flight = 4;

  /// Calls `body(values, position)`.
  template <class Body>
  void for_each(const Source& input, const Body& body) const {
#pragma nounroll
    for (int done = 0; done < count; done += in_flight) {
      std::array<Floats<Width>, in_flight> values;
      visit_float(input.type, [&]<class Stored>(Stored) {
#pragma unroll
        for (int index = 0; index < in_flight; ++index)
          values[index] = load_run<Width>(input.as<Stored>() +
                                          (start + sycl::min(done + index, count - 1) * step));
      });
#pragma unroll
      for (int index = 0; index < in_flight; ++index) {
        if (done + index < count) body(values[index], start + (done + index) * step);
      }
    }
  }

  void summarise(const Source& input, Summary* to) const {
    const Floats<Width> pivots = count > 0 ? load_run<Width>(input, start) : Floats<Width>{};
    Floats<Width> sums{};
    Floats<Width> squares{};
    for_each(input, [&](const Floats<Width>& values, std::uint32_t) {
#pragma unroll
      for (int lane = 0; lane < Width; ++lane) {
        const float distance = values[lane] - pivots[lane];
        sums[lane] += distance;
        squares[lane] += distance * distance;
      }
    });
    const float share = 1 / static_cast<float>(sycl::max(count, 1));
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      const float shift = sums[lane] * share;
      to[lane] = {static_cast<float>(count), pivots[lane] + shift,
                  squares[lane] - sums[lane] * shift};
    }
  }

  std::uint32_t start;
  std::uint32_t step;
  int count;
};

}  // namespace

template <int Width>
void run(const GroupNorm<Width>& kernel, const WorkItem& item) {
  const GroupNormProblem& p = kernel.problem;
  // The second launch begins with what the first has left in the cache.
  std::uint32_t image = p.output.data != nullptr ? item.group() : item.group_from_end();
  const int strip = kernel.strips.peel(image);
  const int part = kernel.parts.peel(image);
  const int groups = kernel.strip_groups.value();
  const int strip_channels = kernel.strip_runs.value() * Width;
  const int rows = norm_threads / kernel.strip_runs.value();
  std::uint32_t row = item.thread();
  const int own = kernel.strip_runs.peel(row) * Width;
  const int channel = strip * strip_channels + own;
  const int first = part * kernel.part_pixels + static_cast<int>(row);
  const int left = sycl::min((part + 1) * kernel.part_pixels, p.pixels) - first;
  const Column<Width> column{(image * p.pixels + first) * p.channels + channel,
                             static_cast<std::uint32_t>(rows * p.channels),
                             static_cast<int>(row) < rows && left > 0 ? ceil_div(left, rows) : 0};

  auto* const merged = item.local<Summary>();
  const auto stored = [&](int index, int group) -> Summary& {
    return kernel.summaries
        [((image * kernel.strips.value() + strip) * kernel.parts.value() + index) * groups + group];
  };
  if (kernel.summaries != nullptr && p.output.data != nullptr) {
    merge_groups(item, kernel.strip_groups, kernel.parts.value(), merged,
                 [&](int group, int index) { return stored(index, group); });
  } else {
    Summary* const table = merged + 2 * norm_threads;
    column.summarise(p.input, table + item.thread() * Width);
    item.barrier();
    merge_groups(item, kernel.strip_groups, rows * p.group_channels, merged,
                 [&](int group, std::uint32_t index) {
                   const int member = kernel.group_channels.peel(index);
                   return table[index * strip_channels + group * p.group_channels + member];
                 });
  }
  if (p.output.data == nullptr) {
    if (item.thread() < groups) stored(part, item.thread()) = merged[item.thread()];
    return;
  }

  Floats<Width> means;
  Floats<Width> factors = load_run<Width>(p.scale + channel);
  const Floats<Width> bias = load_run<Width>(p.bias + channel);
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    std::uint32_t group = own + lane;
    kernel.group_channels.peel(group);
    const Summary& whole = merged[group];
    means[lane] = whole.mean;
    factors[lane] *= sycl::rsqrt(greater(whole.squares, 0.0F) / whole.count + p.epsilon);
  }
  column.for_each(p.input, [&](Floats<Width> values, std::uint32_t position) {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      values[lane] = (values[lane] - means[lane]) * factors[lane] + bias[lane];
    activate(p.activation, values);
    store_run(p.output, position, values);
  });
}

namespace {
[[maybe_unused]] const bool has_group_norm_kernels =
    register_kernels(KernelList<GroupNorm<quad>, GroupNorm<8>>{});
}

}  // namespace syclone::gpu
