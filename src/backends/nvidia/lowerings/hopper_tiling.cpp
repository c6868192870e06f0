// Chooses, sizes and launches `gpu::HopperGemm`.
#include "backends/nvidia/lowerings/hopper_tiling.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "backends/gpu/lowerings/products/launcher.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/lowerings/few_rows.hpp"
#include "backends/nvidia/products.hpp"

namespace syclone::nvidia {
namespace {

using gpu::HopperSchedule;
using gpu::TensorMap;
using ops::PendingProduct;

struct HopperTiling {
  std::int32_t rows = 0;
  std::int32_t columns = 0;
  bool in_turns = false;  ///< See `gpu::HopperSchedule`.
  bool is_light = false;  ///< Two work-groups fit a multiprocessor.
  std::int32_t splits = 1;
  Activation::Kind gate = Activation::Kind::none;
  std::int32_t parts = 1;  ///< Of k, which another launch adds up.
  gpu::Across across = gpu::Across::neither;
  gpu::Companion companion = gpu::Companion::none;
  bool has_adapter = false;
  bool in_pairs = false;

  [[nodiscard]] bool has_slope() const { return companion > gpu::Companion::gelu; }

  bool operator==(const HopperTiling&) const = default;
};

std::string to_string(const HopperTiling& tiling) {
  return concat(tiling.is_light ? "light " : "", tiling.rows, "x", tiling.columns, " tiles",
                tiling.in_turns ? " in turns" : "", tiling.in_pairs ? ", paired" : "",
                tiling.splits > 1 ? concat(", k in ", tiling.splits) : "",
                tiling.parts > 1 ? concat(", ", tiling.parts, " parts") : "");
}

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

std::int32_t bytes_of(const View& view) { return to_int32(size_of(view.dtype)); }

std::int32_t count_tap_steps(const PendingProduct& product) {
  return ceil_div(product.outline.depth, gpu::row_bytes / bytes_of(product.b));
}

std::int32_t count_steps(const PendingProduct& product) {
  return count_tap_steps(product) * product.outline.window.taps();
}

std::int64_t count_tiles(const ProductProblem& p, const HopperTiling& tiling) {
  return std::int64_t{p.batches} * ceil_div(p.m, tiling.rows) * ceil_div(p.n, tiling.columns);
}

/// How far the last window's origin lies past the last pixel.
std::int32_t overhang(const Window::Axis& axis) {
  return (axis.output.value() - 1) * axis.stride - axis.pad_before - (axis.input - 1);
}

bool fits_corners(const Window::Axis& axis) {
  constexpr int max_corner = 127;
  constexpr int max_stride = 8;
  return axis.input > 0 && axis.pad_before <= max_corner &&
         std::abs(overhang(axis)) <= max_corner &&
         (axis.kernel.value() - 1) * axis.dilation <= max_corner && axis.stride <= max_stride;
}

bool has_aligned_rows(const ProductProblem& p, const View& like_c) {
  const int width = vector_bytes / bytes_of(like_c);
  return like_c.is_aligned() && p.c_row_stride % width == 0 &&
         (p.batches == 1 || p.c_batch_stride % width == 0);
}

/// Whether the copy engine (TMA) can read the operands.
bool can_copy(const PendingProduct& product) {
  const ProductProblem& p = product.outline;
  const auto is_even = [](const Indexer& batches) {
    return batches.outermost == 0 && batches.axes[0].stride >= 0;
  };
  const std::optional<View>& residual = product.epilogue.residual();
  const bool has_adjacent_groups =
      p.batches == 1 || (p.a_batch.axes[0].stride == p.depth &&
                         p.b_batch.axes[0].stride == std::int64_t{p.n} * p.b_row_stride);
  return is_even(p.a_batch) && is_even(p.b_batch) &&
         (p.a_row_stride > 0 || (p.m == 1 && !p.windowed)) && (p.b_row_stride > 0 || p.n == 1) &&
         (!p.windowed || (has_adjacent_groups && fits_tensor_map(p.window))) &&
         (!residual || has_aligned_rows(p, *residual));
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
  const int wanted_stages = tiling.is_light ? 3 : !tiling.in_turns ? 4 : tiling.companion == gpu::Companion::gelu ? 5 : 6;
  const int wanted_slabs = s.rows * round_up(s.columns * result_bytes, gpu::row_bytes) *
                           (s.in_turns ? 2 : 1) / slab_set_bytes;
  s.slabs = std::clamp((budget - wanted_stages * stage_bytes) / slab_set_bytes, 1, wanted_slabs);
  const std::int64_t all_steps = std::int64_t{ceil_div(s.tiles, s.clusters)} *
                                 (ceil_div(s.steps, s.splits) + s.residual_steps);
  // A stage is freed only after the next has begun, and splits exchange their sums in two.
  s.stages = Divisor(std::clamp<std::int64_t>(
      all_steps, 2, std::min((budget - s.slabs * slab_set_bytes) / stage_bytes, max_stages)));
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
                   .companion = tiling.companion, .in_pairs = tiling.in_pairs, .has_adapter = tiling.has_adapter};
  const int group = s.in_pairs ? 2 : 1;
  const int row_tiles = ceil_div(p.m, s.rows);
  const int column_tiles = ceil_div(p.n, s.columns);
  s.tiles = p.batches * row_tiles * column_tiles;
  s.clusters =
      s.splits > 1 ? s.tiles : std::min(s.tiles, target.compute_units * (tiling.is_light ? 2 : 1) / group * group);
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
  s.keeps_b = !s.in_pairs && p.batches == 1 && s.tiles > s.clusters && s.clusters % column_tiles == 0 &&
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
    step = std::max(step, 14.0 * std::min<double>(count_tiles(p, tiling) / p.batches, target.compute_units));
  const double products = step * ceil_div(count_steps(product), tiling.splits);
  const double ending = 1500 + area / 128 *
                                   (product.epilogue.has_costly_activation() ||
                                            tiling.companion != gpu::Companion::none ||
                                            bytes_of(product.c.value()) == 1
                                        ? 22
                                        : 10);

  const std::int64_t groups = count_tiles(p, tiling) * tiling.splits;
  const auto waves = static_cast<double>(ceil_div<std::int64_t>(groups, target.compute_units));
  const bool hides_endings = (tiling.in_turns || tiling.is_light) && waves > 1;
  const double time = hides_endings ? waves * std::max(products * (tiling.is_light ? 1.33 : 1),
                                                       (products + ending) / 2) +
                                          ending
                                    : waves * (products + ending);
  if (tiling.splits == 1) return time;
  // Large clusters cannot reach every multiprocessor.
  const bool overflows = tiling.splits > 2 && (tiling.is_light ? tiling.across == gpu::Across::both : 20 * groups > 17 * std::int64_t{target.compute_units});
  return time * (overflows ? 2 : 1) + 830 + 0.17 * area;
}

/// An axis of one element has no stride to speak of, but the copy engine wants a valid one.
TensorMap map_matrices(Source data, const std::array<std::int64_t, 3>& extents,
                       std::int64_t row_stride, std::int64_t batch_stride, std::int32_t box_rows) {
  const std::int64_t batches = batch_stride == 0 ? 1 : extents[2];
  return {.kind = TensorMap::Kind::matrices,
          .dtype = data.type,
          .data = data.data,
          .extents = {extents[0], extents[1], batches},
          .strides = {extents[1] > 1 ? row_stride : vector_bytes,
                      batches > 1 ? batch_stride : vector_bytes},
          .box_rows = box_rows};
}

/// `windows` is how many all images have, and `pixel` the distance between two pixels.
TensorMap map_windows(Source image, const Window& window, std::int64_t channels, std::int64_t pixel,
                      std::int32_t windows, std::int32_t box_rows) {
  const Window::Axis& x = window.x;
  const Window::Axis& y = window.y;
  return {.kind = TensorMap::Kind::windows,
          .dtype = image.type,
          .data = image.data,
          .extents = {channels, x.input, y.input, windows / (x.output.value() * y.output.value())},
          .strides = {pixel, pixel * x.input, pixel * x.input * y.input},
          .box_rows = box_rows,
          .first_origin = {-x.pad_before, -y.pad_before},
          .overhang = {overhang(x), overhang(y)},
          .step = {x.stride, y.stride}};
}

gpu::HopperProduct with_maps(const ProductProblem& p, const HopperSchedule& s) {
  gpu::HopperProduct product{.problem = p, .schedule = s};
  if (p.windowed) {
    product.a =
        map_windows(p.a, p.window, std::int64_t{p.depth} * p.batches, p.a_row_stride, p.m, s.rows);
    product.b = map_matrices(p.b, {p.depth, std::int64_t{p.n} * p.batches, p.window.taps()},
                             p.b_row_stride, p.depth, s.columns);
  } else {
    product.a = map_matrices(p.a, {p.depth, p.m, p.batches}, p.a_row_stride,
                             p.a_batch.axes[0].stride, s.rows);
    product.b = map_matrices(p.b, {p.depth, p.n, p.batches}, p.b_row_stride,
                             p.b_batch.axes[0].stride, s.in_pairs ? s.columns / 2 : s.columns);
  }
  product.a.rounds_to_tf32 = product.b.rounds_to_tf32 = p.a.type == DType::float32;
  const auto like_c = [&](Source data, std::int32_t box_rows) {
    return map_matrices(data, {s.gate == Activation::Kind::none ? p.n : p.n / 2, p.m, p.batches},
                        p.c_row_stride, p.c_batch_stride, box_rows);
  };
  if (s.stores_boxes) product.c = like_c({p.c.data, p.c.type}, HopperSchedule::slab_rows);
  if (p.epilogue.residual) product.residual = like_c(p.epilogue.residual, s.rows);
  return product;
}

/// Fills in what only some kernels have.
using Completion = std::function<void(gpu::HopperProduct&, Binder&)>;

template <int... Bands, int... Columns, bool OfBytes, bool ForTraining>
void launch_instance(
    Emitter& emit, const PendingProduct& product, const HopperSchedule& s,
    const Completion& complete,
    KernelList<gpu::HopperGemm<Bands, Columns, OfBytes, ForTraining>...> /*instances*/) {
  const int bands = s.rows / HopperSchedule::band_rows / (s.in_turns ? 1 : s.warpgroups);
  const auto launch = [&]<class Kernel>(KernelList<Kernel>) {
    emit.launch(
        [=](Binder& bind) {
          Kernel kernel{with_maps(product(bind), s)};
          if (complete) complete(kernel, bind);
          return kernel;
        },
        ops::work_of(product.outline));
  };
  ((bands == Bands && s.columns == Columns
        ? launch(KernelList<gpu::HopperGemm<Bands, Columns, OfBytes, ForTraining>>{})
        : void()),
   ...);
}

/// A slab is a whole row of local memory wide, so 8-bit results need tiles that fill it.
bool suits_bytes(const PendingProduct& product, const HopperTiling& tiling) {
  return tiling.columns % gpu::row_bytes == 0 || bytes_of(product.c.value()) > 1 ||
         (tiling.columns == 64 && product.outline.n <= 64);
}

/// The tilings that can compute a product that `can_copy`, with the likely fastest first.
/// They all have the gate, the reading and the companion of `like`.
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
    if (has_bytes || tiling.in_turns || tiling.has_adapter || tiling.companion != gpu::Companion::none ||
        std::max(tiling.rows, tiling.columns) > 128)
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

class TiledOnHopper final : public gpu::VendorGemm {
 public:
  explicit TiledOnHopper(const HopperTiling& tiling) : tiling_(tiling) {}

  [[nodiscard]] std::string name() const override { return to_string(tiling_); }

  void launch(Emitter& emit, const PendingProduct& product) const override {
    launch_instance(emit, product, schedule_of(product, tiling_, emit.target()), nullptr,
                    gpu::hopper_gemms{});
  }

 private:
  HopperTiling tiling_;
};

/// The copy engine pads each tap to whole steps, which wastes work on few channels. And a cluster
/// splits k in eight at most, which leaves the device idle if k is long and there are few tiles.
bool beats_plain_tiles(const PendingProduct& product, const Target& target) {
  const ProductProblem& p = product.outline;
  const std::int32_t step = gpu::row_bytes / bytes_of(product.a.value());
  const bool is_padded = p.window.taps() > 1 && 2 * p.depth < step;
  const bool is_long =
      p.k() > 256 * step && 8 * gpu::count_tiles<gpu::SmallTile>(p) < target.compute_units;
  return !is_padded && !is_long;
}

std::optional<gpu::VendorGemms> list_hopper_gemms(const PendingProduct& product,
                                                  const gpu::ProductTraits& traits,
                                                  const Target& target) {
  if (!can_copy(product) || (traits.gate != Activation::Kind::none &&
                             !has_aligned_rows(product.outline, product.c.value())))
    return std::nullopt;
  gpu::VendorGemms gemms{.is_preferred = beats_plain_tiles(product, target)};
  for (const HopperTiling& tiling : list_hopper_tilings(product, {.gate = traits.gate}, target))
    gemms.methods.push_back(std::make_shared<TiledOnHopper>(tiling));
  add_few_rows(gemms, product, traits, target);
  return gemms;
}

/// Adds the ways in which two work-groups share b. That saves power, which bounds a run of large
/// products, but starts more slowly. The first of `found` is the likely fastest.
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

/// `depth` is that of the whole product, of which the batches may be parts.
void launch_for_training(Emitter& emit, const PendingProduct& product, const HopperTiling& tiling,
                         const TrainingTraits& traits, std::int32_t depth) {
  constexpr int side = HopperSchedule::band_rows;
  const auto complete = [traits, depth](gpu::HopperProduct& kernel, Binder& bind) {
    const ProductProblem& p = kernel.problem;
    if (traits.across == gpu::Across::both)
      kernel.a = map_matrices(p.a, {p.m, depth, 1}, p.a_row_stride, 0, side);
    if (traits.window) {
      kernel.b = map_windows(p.b, *traits.window, traits.channels, p.b_row_stride, depth, side);
      kernel.b_window = *traits.window;
      kernel.tap_columns = Divisor(round_up(traits.channels, side));
    } else if (traits.across != gpu::Across::neither) {
      kernel.b = map_matrices(p.b, {p.n, depth, 1}, p.b_row_stride, 0, side);
    }
    if (const auto& adapter = traits.adapter) {
      const auto map_rows = [&](const View& view, std::int32_t box_rows) {
        return map_matrices(bind.read(view), {view.shape()[1], view.shape()[0], 1}, view.layout.strides[0], 0, box_rows);
      };
      kernel.adapter_a = map_rows(adapter->first, kernel.schedule.rows);
      kernel.adapter_b = map_rows(adapter->second, side);
    }
    if (const auto& view = traits.companion_view) {
      const bool is_written = traits.companion == gpu::Companion::gelu;
      kernel.companion =
          map_matrices(is_written ? Source{bind.write(*view).data, view->dtype} : bind.read(*view),
                       {p.n, p.m, 1}, p.c_row_stride, 0,
                       is_written ? HopperSchedule::slab_rows : kernel.schedule.rows);
    }
  };
  launch_instance(emit, product, schedule_of(product, tiling, emit.target()), complete,
                  gpu::hopper_training_gemms{});
}

/// The same product with its k in so many batches, or in fewer if those would be empty.
PendingProduct in_parts(PendingProduct product, std::int32_t parts) {
  ProductProblem& p = product.outline;
  const std::int32_t whole = p.depth;
  p.depth = round_up(ceil_div(whole, parts), HopperSchedule::band_rows);
  p.batches = ceil_div(whole, p.depth);
  p.c_batch_stride = p.m * p.n;
  return product;
}

/// The best way for each tile and each number of waves, and the likely fastest of all first.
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

[[maybe_unused]] const bool has_hopper_gemms =
    gpu::vendor_gemms.add(sm90_kernels, list_hopper_gemms);

}  // namespace

bool fits_tensor_map(const Window& window) {
  return window.is_flat() && fits_corners(window.x) && fits_corners(window.y);
}

void launch_training_product(Emitter& emit, const PendingProduct& product,
                             const TrainingTraits& traits) {
  constexpr std::array readings{"halves in training", "halves, b across"};
  constexpr std::array companions{"", ", keeping slopes", ", by a ReLU's slope", ", by a kept slope"};
  const HopperTiling tiling = emit.choose(
      ops::describe(product.outline, concat(readings.at(static_cast<int>(traits.across)),
                                            companions.at(static_cast<int>(traits.companion)), traits.adapter ? ", adapted" : "")),
with_pairs(list_hopper_tilings(product, {.across = traits.across, .companion = traits.companion, .has_adapter = traits.adapter.has_value()}, emit.target()), product.outline));
  launch_for_training(emit, product, tiling, traits, product.outline.depth);
}

View launch_outer_product(Emitter& emit, PendingProduct product, const TrainingTraits& traits,
                          DType storage) {
  const ProductProblem whole = product.outline;
  product.c = View{.dtype = storage};
  const HopperTiling tiling =
      emit.choose(concat(ops::describe(whole, "halves, both across"),
                         traits.window ? ", window " + ops::describe(*traits.window) : ""),
                  list_outer_tilings(product, emit.target()));
  product = in_parts(product, tiling.parts);
  product.c =
      emit.allocate(tiling.parts > 1 ? DType::float32 : storage, {tiling.parts, whole.m, whole.n});
  launch_for_training(emit, product, tiling, traits, whole.depth);
  return *product.c;
}

void launch_byte_product(Emitter& emit, const PendingProduct& product, const PendingBytes& bytes) {
  require(can_copy(product) && has_aligned_rows(product.outline, product.c.value()),
          "internal error: the copy engine cannot read a quantised product");
  const HopperTiling tiling = emit.choose(
      ops::describe(product.outline, concat(product.b.dtype, " to ", product.c.value().dtype)),
      list_hopper_tilings(product, {}, emit.target()));
  launch_instance(
      emit, product, schedule_of(product, tiling, emit.target()),
      [bytes](gpu::HopperProduct& kernel, Binder& bind) { kernel.bytes = bytes(bind); },
      gpu::hopper_byte_gemms{});
}

}  // namespace syclone::nvidia
