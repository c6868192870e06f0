#include "backends/gpu/primitives/sample.hpp"

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/primitives/batch.hpp"

namespace syclone::gpu {
namespace {

/// A coordinate's two neighbours along one axis. One that lies outside has no weight.
struct Neighbours {
  Neighbours(const Warp& p, float normalised, std::int32_t size) {
    const auto extent = static_cast<float>(size);
    float x = p.aligned ? (normalised + 1) / 2 * (extent - 1) : ((normalised + 1) * extent - 1) / 2;
    if (p.clamps) x = lesser(greater(x, 0.0F), extent - 1);
    const float first = sycl::floor(x);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float at = first + static_cast<float>(side);
      const bool is_inside = 0 <= at && at < extent;
      positions[side] = is_inside ? static_cast<std::int32_t>(at) : 0;
      weights[side] = !is_inside ? 0 : side == 0 ? first - x + 1 : x - first;
    }
  }

  std::array<std::int32_t, 2> positions;
  std::array<float, 2> weights;
};

}  // namespace

void run(const Interpolate& kernel, const WorkItem& item) {
  constexpr int width = Interpolate::width;
  const portable::Blend<float>& p = kernel.p;
  std::uint32_t rest = item.index();
  if (rest >= p.count / width) return;
  const std::uint32_t lane = kernel.runs.peel(rest) * width;
  const std::uint32_t point = p.points.peel(rest);
  const std::uint32_t line = rest * p.length;
  p.outer_per_batch.peel(rest);
  const std::uint32_t pair = rest * p.points.value() + point;
  const auto positions = reinterpret_cast<const Run<std::int64_t, 2>*>(p.positions)[pair];
  const auto weights = reinterpret_cast<const Floats<2>*>(p.weights)[pair];

  std::array<Floats<width>, 2> terms;
  std::array<bool, 2> counts;
  visit_float(p.input.type, [&]<class Stored>(Stored) {
#pragma unroll
    for (int tap = 0; tap < 2; ++tap) {
      counts[tap] = 0 <= positions[tap] && positions[tap] < p.length && weights[tap] != 0;
      const std::uint32_t from = line + (counts[tap] ? to_int32(positions[tap]) : 0);
      terms[tap] = load_run<width>(p.input.as<Stored>() + (from * p.inner.value() + lane));
    }
  });
  Floats<width> totals;
#pragma unroll
  for (int k = 0; k < width; ++k) {
    const float first = counts[0] ? weights[0] * terms[0][k] : 0;
    totals[k] = counts[1] ? first + weights[1] * terms[1][k] : first;
  }
  store_run(p.output, p.place(item.index() * width), totals);
}

template <bool AlongInner>
void run(const Blend<AlongInner>& kernel, const WorkItem& item) {
  constexpr int batch = Blend<AlongInner>::batch;
  constexpr int taps_at_once = 4;
  const portable::Blend<float>& p = kernel.p;
  if (item.index() >= kernel.items) return;
  const std::int32_t inner = p.inner.value();
  std::uint32_t rest = item.index();
  const std::int32_t lane = AlongInner ? kernel.runs.peel(rest) * batch : 0;
  const std::int32_t point = p.points.peel(rest);
  const std::int32_t line =
      AlongInner ? p.outer_per_batch.peel(rest) : kernel.runs.peel(rest) * batch;
  const int count = AlongInner ? batch : std::min(batch, p.outer_per_batch.value() - line);
  const std::int32_t outer = to_int32(rest) * p.outer_per_batch.value() + line;
  const std::int64_t first_tap = (std::int64_t{rest} * p.points.value() + point) * p.taps;

  Quad totals{};
  bool is_first = true;
  visit_float(p.input.type, [&]<class Stored>(Stored) {
    const Stored* const lines = p.input.as<Stored>() + outer * p.length * inner + lane;
    for (std::int32_t first = 0; first < p.taps; first += taps_at_once) {
      std::array<Quad, taps_at_once> terms;
      std::array<bool, taps_at_once> counts;
      // Without a branch, the loads of these taps are in flight together.
#pragma unroll
      for (int tap = 0; tap < taps_at_once; ++tap) {
        const std::int64_t at = first_tap + std::min(first + tap, p.taps - 1);
        const std::int64_t position = p.positions[at];
        const float weight = p.weights[at];
        counts[tap] = first + tap < p.taps && 0 <= position && position < p.length &&
                      (weight != 0 || p.takes_maximum);
        const Stored* const from = lines + (counts[tap] ? to_int32(position) * inner : 0);
        if constexpr (AlongInner) terms[tap] = load_run<batch>(from);
#pragma unroll
        for (int k = 0; k < batch; ++k) {
          if constexpr (!AlongInner)
            terms[tap][k] = convert<float>(from[std::min(k, count - 1) * p.length]);
          terms[tap][k] *= weight;
        }
      }
#pragma unroll
      for (int tap = 0; tap < taps_at_once; ++tap) {
#pragma unroll
        for (int k = 0; k < batch; ++k) {
          const float term = terms[tap][k];
          const float folded = p.takes_maximum ? greater(totals[k], term) : totals[k] + term;
          totals[k] = !counts[tap] ? totals[k] : is_first ? term : folded;
        }
        is_first = is_first && !counts[tap];
      }
    }
  });
  const std::int32_t to = (outer * p.points.value() + point) * inner + lane;
  if constexpr (AlongInner) {
    store_run(p.output, p.place(to), totals);
  } else {
    for (int k = 0; k < batch; ++k) {
      if (k < count) store_run(p.output, to + k * p.points.value(), Floats<1>{{totals[k]}});
    }
  }
}

void run(const Warp& p, const WorkItem& item) {
  constexpr int batch = Warp::batch;
  std::uint32_t image = item.index();
  const std::int32_t point = p.points.peel(image);
  const std::int32_t channel = p.channel_runs.peel(image) * batch;
  if (image >= static_cast<std::uint32_t>(p.images)) return;
  const auto at = load_run<2>(p.grid_points + 2 * (std::int64_t{image} * p.points.value() + point));
  const Neighbours columns(p, at[0], p.width);
  const Neighbours rows(p, at[1], p.height);
  const int count = std::min(batch, p.channels - channel);

  std::array<std::int32_t, 4 * batch> from;
#pragma unroll
  for (int k = 0; k < 4 * batch; ++k) {
    from[k] = to_int32(image) * p.strides[0] +
              (channel + std::min(k / 4, count - 1)) * p.strides[1] +
              rows.positions[k / 2 % 2] * p.strides[2] + columns.positions[k % 2] * p.strides[3];
  }
  const auto values = load_batch<float>(p.image, from);
  std::array<float, batch> totals{};
  std::array<std::int32_t, batch> to;
#pragma unroll
  for (int k = 0; k < 4 * batch; ++k) {
    const float weight = rows.weights[k / 2 % 2] * columns.weights[k % 2];
    totals[k / 4] += weight != 0 ? weight * values[k] : 0;
    to[k / 4] = (to_int32(image) * p.channels + channel + k / 4) * p.points.value() + point;
  }
  store_batch(p.output, to, totals, count);
}

namespace {
[[maybe_unused]] const bool has_sample_kernels =
    register_kernels(KernelList<Blend<false>, Blend<true>, Interpolate, Warp>{});
}

}  // namespace syclone::gpu
