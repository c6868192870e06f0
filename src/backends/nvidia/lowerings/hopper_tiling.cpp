#include "backends/nvidia/lowerings/hopper_tiling.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

namespace syclone::nvidia {
namespace {

using gpu::HopperSchedule;
using ops::PendingProduct;

constexpr std::array tilings{
    HopperTiling{.rows = 64, .columns = 64},
    HopperTiling{.rows = 64, .columns = 64, .is_light = true},
    HopperTiling{.rows = 64, .columns = 128},
    HopperTiling{.rows = 64, .columns = 128, .is_light = true},
    HopperTiling{.rows = 128, .columns = 64},
    HopperTiling{.rows = 128, .columns = 64, .is_light = true},
    HopperTiling{.rows = 128, .columns = 128},
    HopperTiling{.rows = 128, .columns = 128, .is_light = true},
    HopperTiling{.rows = 128, .columns = 192},
    HopperTiling{.rows = 128, .columns = 256},
    HopperTiling{.rows = 256, .columns = 64},
    HopperTiling{.rows = 128, .columns = 64, .in_turns = true},
    HopperTiling{.rows = 128, .columns = 128, .in_turns = true},
};

std::int32_t count_tap_steps(const PendingProduct& product) {
  return ceil_div(product.outline.depth, gpu::row_bytes / bytes_of(product.b));
}

std::int32_t count_steps(const PendingProduct& product) {
  return count_tap_steps(product) * product.outline.window.taps();
}

std::int64_t count_tiles(const ProductProblem& p, const HopperTiling& tiling) {
  return std::int64_t{p.batches} * ceil_div(p.m, tiling.rows) * ceil_div(p.n, tiling.columns);
}

/// Gives local memory first to as many pipeline stages as hide the latency of loads, then to slabs
/// for up to a whole tile of results, and the rest to more stages.
void divide_local_memory(HopperSchedule& s, const HopperTiling& tiling, int result_bytes,
                         int budget) {
  constexpr int max_stages = 12;
  const int stage_bytes =
      (s.rows + (s.keeps_b ? 0 : s.columns)) * gpu::row_bytes + HopperSchedule::stage_barrier_bytes;
  if (s.keeps_b) budget -= s.steps * s.columns * gpu::row_bytes;
  const int slab_set_bytes = s.warps() * HopperSchedule::slab_bytes;
  const int wanted_stages = tiling.is_light                            ? 3
                            : !tiling.in_turns                         ? 4
                            : tiling.companion == gpu::Companion::gelu ? 5
                                                                       : 6;
  const int wanted_slabs = s.rows * round_up(s.columns * result_bytes, gpu::row_bytes) *
                           (s.in_turns ? 2 : 1) / slab_set_bytes;
  s.slabs = std::clamp((budget - wanted_stages * stage_bytes) / slab_set_bytes, 1, wanted_slabs);
  const std::int64_t all_steps = std::int64_t{ceil_div(s.tiles, s.clusters)} *
                                 (ceil_div(s.steps, s.splits) + s.residual_steps);
  // A stage is freed only after the next has begun, and splits exchange their sums in two.
  s.stages = Divisor(std::clamp<std::int64_t>(
      all_steps, 2, std::min((budget - s.slabs * slab_set_bytes) / stage_bytes, max_stages)));
}

/// In cycles. The numbers were fitted to the times of all tilings on 121 layers, on an H200.
double estimate_time(const PendingProduct& product, const HopperTiling& tiling,
                     const Target& target) {
  const ProductProblem& p = product.outline;
  const double rows = tiling.rows;
  const double columns = tiling.columns;
  const double area = rows * columns;
  double step = std::max(area / 32, 2.3 * rows + 0.41 * columns + 20) + 0.46 * (rows + columns);
  // All tiles of a part read the same few cache lines of a thin factor, row by row.
  if (tiling.across == gpu::Across::both && std::min(p.m, p.n) < HopperSchedule::band_rows)
    step =
        std::max(step, 14.0 * std::min(ceil_div(p.m, tiling.rows) * ceil_div(p.n, tiling.columns),
                                       target.compute_units));
  const double products = step * ceil_div(count_steps(product), tiling.splits);
  double ending = 1500 + area / 128 *
                             (product.epilogue.has_costly_activation() ||
                                      tiling.companion != gpu::Companion::none ||
                                      bytes_of(product.c.value()) == 1
                                  ? 22
                                  : 10);
  // Working out GELU's slopes is bound by latency, unless a scheduler has four warps.
  if (!tiling.is_light && tiling.companion == gpu::Companion::gelu) ending *= 3;

  const std::int64_t groups = count_tiles(p, tiling) * tiling.splits;
  const auto waves = static_cast<double>(ceil_div<std::int64_t>(groups, target.compute_units));
  const bool hides_endings = (tiling.in_turns || tiling.is_light) && waves > 1;
  const double time = hides_endings ? waves * std::max(products * (tiling.is_light ? 1.33 : 1),
                                                       (products + ending) / 2) +
                                          ending
                                    : waves * (products + ending);
  if (tiling.splits == 1) return time;
  // Large clusters cannot reach every multiprocessor.
  const bool overflows = tiling.splits > 2 &&
                         (tiling.is_light ? tiling.across == gpu::Across::both
                                          : 20 * groups > 17 * std::int64_t{target.compute_units});
  return time * (overflows ? 2 : 1) + 830 + 0.17 * area;
}

/// A slab is a whole row of local memory wide, so 8-bit results need tiles that fill it.
bool suits_bytes(const PendingProduct& product, const HopperTiling& tiling) {
  return tiling.columns % gpu::row_bytes == 0 || bytes_of(product.c.value()) > 1 ||
         (tiling.columns == 64 && product.outline.n <= 64);
}

}  // namespace

std::string to_string(const HopperTiling& tiling) {
  return concat(tiling.is_light ? "light " : "", tiling.rows, "x", tiling.columns, " tiles",
                tiling.in_turns ? " in turns" : "", tiling.in_pairs ? ", paired" : "",
                tiling.splits > 1 ? concat(", k in ", tiling.splits) : "",
                tiling.parts > 1 ? concat(", ", tiling.parts, " parts") : "");
}

bool has_aligned_rows(const ProductProblem& p, const View& like_c) {
  const int width = vector_bytes / bytes_of(like_c);
  return like_c.is_aligned() && p.c_row_stride % width == 0 &&
         (p.batches == 1 || p.c_batch_stride % width == 0);
}

HopperSchedule schedule_of(const PendingProduct& product, const HopperTiling& tiling,
                           const Target& target) {
  constexpr int stripe_rows = 2048;
  constexpr int min_kept_stages = 4;
  constexpr int reserved_bytes = 1024;  // By the driver, for each work-group.
  const ProductProblem& p = product.outline;
  const View& c = product.c.value();
  const std::optional<View>& residual = product.epilogue.residual();
  HopperSchedule s{.rows = tiling.rows,
                   .columns = tiling.columns,
                   .warpgroups = tiling.in_turns || tiling.rows > HopperSchedule::band_rows ? 2 : 1,
                   .in_turns = tiling.in_turns,
                   .splits = tiling.splits,
                   .stores_boxes = has_aligned_rows(p, c),
                   .gate = tiling.gate,
                   .across = tiling.across,
                   .companion = tiling.companion,
                   .in_pairs = tiling.in_pairs,
                   .has_adapter = tiling.has_adapter};
  const int group = s.in_pairs ? 2 : 1;
  const int row_tiles = ceil_div(p.m, s.rows);
  const int column_tiles = ceil_div(p.n, s.columns);
  s.tiles = p.batches * row_tiles * column_tiles;
  s.clusters =
      s.splits > 1
          ? s.tiles
          : std::min(s.tiles, target.compute_units * (tiling.is_light ? 2 : 1) / group * group);
  s.tap_steps = Divisor(count_tap_steps(product));
  s.steps = count_steps(product) + (s.has_adapter ? 1 : 0);
  s.step_depth = gpu::row_bytes / bytes_of(product.b);
  if (residual) {
    s.residual_columns = gpu::row_bytes / bytes_of(*residual);
    s.residual_steps = ceil_div(s.columns, s.residual_columns);
  }
  if (tiling.has_slope()) s.residual_steps += s.slope_steps = s.columns / s.step_depth;

  // A small b that all multiprocessors read again and again would overload its few cache lines.
  const int budget =
      tiling.is_light ? (target.local_bytes - reserved_bytes) / 2 : target.local_bytes;
  const int other_bytes = min_kept_stages * s.rows * gpu::row_bytes +
                          s.warps() * HopperSchedule::slab_bytes + reserved_bytes;
  s.keeps_b = !s.in_pairs && p.batches == 1 && s.tiles > s.clusters &&
              s.clusters % column_tiles == 0 &&
              std::int64_t{s.steps} * s.columns * gpu::row_bytes + other_bytes <= budget;
  divide_local_memory(s, tiling, bytes_of(c), budget);

  const int height = s.keeps_b ? 1 : std::min(row_tiles, stripe_rows / s.rows);
  s.batch_tiles = Divisor(std::int64_t{row_tiles} * column_tiles);
  s.stripe_tiles = Divisor(std::int64_t{height} * column_tiles);
  s.stripe_height = Divisor(height);
  s.last_stripe = (row_tiles - 1) / height;
  s.last_height = Divisor(row_tiles - s.last_stripe * height);
  return s;
}

std::vector<HopperTiling> list_hopper_tilings(const PendingProduct& product,
                                              const HopperTiling& like, const Target& target) {
  std::vector<HopperTiling> found;
  const ProductProblem& p = product.outline;
  const Activation::Kind gate = like.gate;
  const int steps = count_steps(product);
  const bool has_bytes = bytes_of(product.b) == 1;
  for (HopperTiling tiling : tilings) {
    tiling.gate = gate;
    tiling.across = like.across;
    tiling.companion = like.companion;
    tiling.has_adapter = like.has_adapter;
    if (gate != Activation::Kind::none && tiling.columns % HopperSchedule::gated_columns != 0)
      continue;
    if (has_bytes && !suits_bytes(product, tiling)) continue;
    // All the residual's steps must fit the ring when a turn is passed on.
    if (tiling.in_turns && (product.epilogue.residual() || tiling.has_slope())) {
      const HopperSchedule s = schedule_of(product, tiling, target);
      if (s.residual_steps >= s.stages.value()) continue;
    }
    found.push_back(tiling);
    if (has_bytes || tiling.in_turns || tiling.has_adapter ||
        tiling.companion != gpu::Companion::none || std::max(tiling.rows, tiling.columns) > 128)
      continue;
    const std::int64_t tiles = count_tiles(p, tiling);
    const int capacity = target.compute_units * (tiling.is_light ? 2 : 1);
    for (tiling.splits = 2;
         tiling.splits <= std::min(tiling.rows / HopperSchedule::slab_rows, steps / 2) &&
         tiles * tiling.splits <= capacity;
         tiling.splits *= 2)
      found.push_back(tiling);
  }
  std::iter_swap(found.begin(),
                 std::ranges::min_element(found, {}, [&](const HopperTiling& tiling) {
                   return estimate_time(product, tiling, target);
                 }));
  return found;
}

std::vector<HopperTiling> with_pairs(std::vector<HopperTiling> found, const ProductProblem& p) {
  const bool is_large = p.depth >= 2048 && ops::work_of(p).operations >= 3e10;
  for (std::size_t index = 0, count = found.size(); index < count; ++index) {
    HopperTiling tiling = found[index];
    if (tiling.splits > 1 || tiling.columns < 128 || ceil_div(p.m, tiling.rows) % 2 != 0) continue;
    tiling.in_pairs = true;
    found.push_back(tiling);
    if (index == 0 && is_large) std::swap(found.front(), found.back());
  }
  return found;
}

PendingProduct in_parts(PendingProduct product, std::int32_t parts) {
  ProductProblem& p = product.outline;
  const std::int32_t whole = p.depth;
  p.depth = round_up(ceil_div(whole, parts), HopperSchedule::band_rows);
  p.batches = ceil_div(whole, p.depth);
  p.c_batch_stride = p.m * p.n;
  return product;
}

std::vector<HopperTiling> list_outer_tilings(const PendingProduct& product, const Target& target) {
  constexpr std::size_t max_methods = 8;
  constexpr double launch_cycles = 3000;
  constexpr double sums_per_cycle = 600;  // Written and read again.
  const ProductProblem& p = product.outline;
  std::vector<HopperTiling> shapes(tilings.begin(), tilings.end());
  shapes.insert(shapes.end(), {{.rows = 64, .columns = 192}, {.rows = 64, .columns = 256}});
  std::multimap<double, HopperTiling> by_time;
  const auto consider = [&](HopperTiling tiling, std::int64_t parts) {
    const PendingProduct split =
        in_parts(product, to_int32(std::clamp<std::int64_t>(parts, 1, max_elements / p.m / p.n)));
    tiling.parts = split.outline.batches;
    tiling.across = gpu::Across::both;
    const double sums =
        tiling.parts > 1 ? launch_cycles + 1.0 * tiling.parts * p.m * p.n / sums_per_cycle : 0;
    if (std::ranges::none_of(by_time, [&](const auto& entry) { return entry.second == tiling; }))
      by_time.emplace(estimate_time(split, tiling, target) + sums, tiling);
  };
  for (const HopperTiling& tiling : list_hopper_tilings(product, {}, target)) consider(tiling, 1);
  for (const HopperTiling& tiling : shapes) {
    for (const std::int64_t waves : {0, 1, 2, 3})
      consider(tiling, waves * target.compute_units / count_tiles(p, tiling));
  }
  std::vector<HopperTiling> found;
  for (const auto& [time, tiling] : by_time | std::views::take(max_methods))
    found.push_back(tiling);
  return found;
}

}  // namespace syclone::nvidia
