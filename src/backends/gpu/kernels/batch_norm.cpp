// Batch normalisation in training: three launches for the statistics and the result, and three for
// all gradients.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/octets.hpp"
#include "ops/kernels/pivot.hpp"

namespace syclone::gpu {
namespace {

/// A work-item's share of a `PixelSchedule`.
struct PixelShare {
  PixelShare(const PixelSchedule& schedule, const WorkItem& item)
      : schedule(schedule),
        runs(schedule.strip_runs()),
        slices(PixelSchedule::group_size / runs),
        slice(item.thread() / runs),
        part(static_cast<int>(item.group() / schedule.strips())),
        first(static_cast<int>(item.group() % schedule.strips()) * runs * octet),
        column(sycl::min(first + item.thread() % runs * octet, schedule.channels - octet)) {}

  /// Calls `body(position, x, g)` for each of its rows. What a product has just written ends in the
  /// cache, so the first reader goes backwards, and the next then finds the start there.
  template <bool GoesBackwards, bool HasSeed, class Body>
  void for_each_row(const Source& input, const Source& seed, const Body& body) const {
    constexpr int in_flight = PixelSchedule::in_flight;
    const int blocks = schedule.blocks();
#pragma nounroll
    for (int block = part; block < blocks; block += schedule.parts) {
      const int top = (GoesBackwards ? blocks - 1 - block : block) * slices * in_flight + slice;
      const auto position = [&](int index) {
        return std::int64_t{sycl::min(top + index * slices, schedule.rows - 1)} *
                   schedule.channels +
               column;
      };
      std::array<RawOctet, in_flight> x;
      std::array<RawOctet, in_flight> g;
#pragma unroll
      for (int index = 0; index < in_flight; ++index) {
        x[index] = {input, position(index)};
        if constexpr (HasSeed) g[index] = {seed, position(index)};
      }
#pragma unroll
      for (int index = 0; index < in_flight; ++index) {
        if (top + index * slices < schedule.rows)
          body(position(index), x[index].floats(input.type), g[index].floats(seed.type));
      }
    }
  }

  const PixelSchedule& schedule;
  int runs;
  int slices;
  int slice;
  int part;
  int first;   ///< The strip's first channel.
  int column;  ///< Past the last channel, work-items repeat the last run.
};

template <int Width>
Floats<Width> load_pivot(const Source& input, const PixelSchedule& schedule, int column) {
  const auto rows = pivot_rows(schedule.rows);
  Floats<Width> a = load_run<Width>(input, rows[0] * schedule.channels + column);
  const Floats<Width> b = load_run<Width>(input, rows[1] * schedule.channels + column);
  const Floats<Width> c = load_run<Width>(input, rows[2] * schedule.channels + column);
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) a[lane] = median(a[lane], b[lane], c[lane]);
  return a;
}

/// The forward pass of eight channels, as far as the backward one needs it.
struct BatchForward {
  BatchForward(const BatchVectors& statistics, int column, bool is_rectified)
      : mean(load_run<octet>(statistics.mean + column)),
        scale(load_run<octet>(statistics.scale + column)),
        shift(load_run<octet>(statistics.shift + column)),
        is_rectified(is_rectified) {}

  /// Centres x, and zeroes the seed where the ReLU was flat.
  void apply(Octet& x, Octet& g) const {
#pragma unroll
    for (int lane = 0; lane < octet; ++lane) {
      x[lane] -= mean[lane];
      if (is_rectified && x[lane] * scale[lane] + shift[lane] <= 0) g[lane] = 0;
    }
  }

  Octet mean;
  Octet scale;
  Octet shift;
  bool is_rectified;
};

/// Calls `finish(channel, first sum, second sum)` in one work-item for each of the group's
/// channels.
template <class Finish>
void add_batch_parts(const BatchParts& p, const WorkItem& item, const Finish& finish) {
  constexpr int quads = 2 * octet / quad;
  constexpr int slices = BatchParts::group_size / quads;
  const int first = static_cast<int>(item.group()) * octet;
  const int own = item.thread() % quads;
  const float* const column = p.partial + own / 2 * p.schedule.channels + first + own % 2 * quad;
  Quad total{};
#pragma unroll 4
  for (int part = item.thread() / quads; part < p.schedule.parts; part += slices) {
    const Quad term = load_run<quad>(column + std::int64_t{part} * 2 * p.schedule.channels);
#pragma unroll
    for (int lane = 0; lane < quad; ++lane) total[lane] += term[lane];
  }
  item.local<Quad>()[item.thread()] = total;
  item.barrier();
  constexpr int fan = 8;
  static_assert(slices == fan * fan);
  float* const shared = item.local<float>() + item.thread();
  const auto fold = [&](int at, int stride) {
    float sum = 0;
#pragma unroll
    for (int index = 0; index < fan; ++index) sum += shared[at + index * stride];
    return sum;
  };
  if (item.thread() < fan * 2 * octet) *shared = fold(0, fan * 2 * octet);
  item.barrier();
  if (item.thread() < octet)
    finish(first + item.thread(), fold(0, 2 * octet), fold(octet, 2 * octet));
}

}  // namespace

template <bool IsBackward>
void run(const BatchSums<IsBackward>& p, const WorkItem& item) {
  const PixelShare share(p.schedule, item);
  Octet sums{};
  Octet products{};
  const auto add = [&](const Octet& x, const Octet& factors) {
#pragma unroll
    for (int lane = 0; lane < octet; ++lane) {
      sums[lane] += factors[lane];
      products[lane] = sycl::fma(x[lane], factors[lane], products[lane]);
    }
  };
  if constexpr (IsBackward) {
    const BatchForward forward(p.statistics, share.column, p.is_rectified);
    share.for_each_row<true, true>(p.input, p.seed, [&](std::int64_t, Octet x, Octet g) {
      forward.apply(x, g);
      add(x, g);
    });
  } else {
    const Octet pivot = load_pivot<octet>(p.input, p.schedule, share.column);
    share.for_each_row<true, false>(p.input, p.input, [&](std::int64_t, Octet x, const Octet&) {
#pragma unroll
      for (int lane = 0; lane < octet; ++lane) x[lane] -= pivot[lane];
      add(x, x);
    });
  }

  const int width = share.runs * octet;
  Octet* const own =
      item.local<Octet>() + share.slice * 2 * share.runs + item.thread() % share.runs;
  own[0] = sums;
  own[share.runs] = products;
  item.barrier();
  for (int at = item.thread(); at < 2 * width; at += PixelSchedule::group_size) {
    float total = 0;
#pragma unroll 8
    for (int slice = 0; slice < share.slices; ++slice)
      total += item.local<float>()[slice * 2 * width + at];
    const int channel = share.first + (at & (width - 1));
    if (channel < p.schedule.channels)
      p.partial[(std::int64_t{share.part} * 2 + (at >= width ? 1 : 0)) * p.schedule.channels +
                channel] = total;
  }
}

void run(const FinishStatistics& p, const WorkItem& item) {
  // These loads overlap those of the parts.
  const int own = static_cast<int>(item.group()) * octet + item.thread() % octet;
  const float pivot = load_pivot<1>(p.input, p.parts.schedule, own)[0];
  const std::array given{p.operands[0][own], p.operands[1][own], p.operands[2][own],
                         p.operands[3][own]};
  add_batch_parts(p.parts, item, [&](int channel, float sum, float squares) {
    const auto count = static_cast<float>(p.parts.schedule.rows);
    const float offset = sum / count;
    const float variance = greater(squares / count - offset * offset, 0.0F);
    const float mean = pivot + offset;
    const float residue = pivot - mean + offset;
    const float reciprocal = 1 / sycl::sqrt(variance + p.epsilon);
    const float scale = given[0] * reciprocal;
    const std::array results{mean,
                             residue,
                             reciprocal,
                             scale,
                             given[1] - residue * scale,
                             given[2] * p.momentum + mean * (1 - p.momentum),
                             given[3] * p.momentum + variance * (1 - p.momentum)};
#pragma unroll
    for (std::size_t index = 0; index < results.size(); ++index)
      p.results[index][channel] = results[index];
  });
}

void run(const FinishBatchGradient& p, const WorkItem& item) {
  const int own = static_cast<int>(item.group()) * octet + item.thread() % octet;
  const float residue = p.statistics.residue[own];
  const float reciprocal = p.statistics.reciprocal[own];
  const float share = p.statistics.scale[own] / static_cast<float>(p.parts.schedule.rows);
  add_batch_parts(p.parts, item, [&](int channel, float sum, float products) {
    const float of_weight = (products - residue * sum) * reciprocal;
    const float slope = share * reciprocal * of_weight;
    p.of_weights[channel] = of_weight;
    p.of_biases[channel] = sum;
    p.line[channel] = slope;
    p.line[p.parts.schedule.channels + channel] = slope * residue - share * sum;
  });
}

void run(const BatchGradient& p, const WorkItem& item) {
  const PixelShare share(p.schedule, item);
  if (share.first + item.thread() % share.runs * octet != share.column) return;
  const BatchForward forward(p.statistics, share.column, p.is_rectified);
  const Octet slope = load_run<octet>(p.line + share.column);
  const Octet offset = load_run<octet>(p.line + p.schedule.channels + share.column);
  share.for_each_row<false, true>(p.input, p.seed, [&](std::int64_t position, Octet x, Octet g) {
    forward.apply(x, g);
#pragma unroll
    for (int lane = 0; lane < octet; ++lane)
      g[lane] =
          sycl::fma(g[lane], forward.scale[lane], sycl::fma(-x[lane], slope[lane], offset[lane]));
    store_run(p.output, position, g);
  });
}

namespace {
[[maybe_unused]] const bool has_batch_norm_kernels =
    register_kernels(KernelList<BatchSums<false>, BatchSums<true>, FinishStatistics,
                                FinishBatchGradient, BatchGradient>{});
}

}  // namespace syclone::gpu
