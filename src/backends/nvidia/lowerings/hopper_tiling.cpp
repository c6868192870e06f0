// Chooses, sizes and launches `gpu::HopperGemm`.
#include "backends/nvidia/lowerings/hopper_tiling.hpp"

#include <algorithm>
#include <array>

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

  bool operator==(const HopperTiling&) const = default;
};

std::string to_string(const HopperTiling& tiling) {
  return concat(tiling.is_light ? "light " : "", tiling.rows, "x", tiling.columns, " tiles",
                tiling.in_turns ? " in turns" : "",
                tiling.splits > 1 ? concat(", k in ", tiling.splits) : "");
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

bool fits_tensor_map(const Window::Axis& axis) {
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
         (!p.windowed || (has_adjacent_groups && p.window.is_flat() &&
                          fits_tensor_map(p.window.x) && fits_tensor_map(p.window.y))) &&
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
  const int wanted_stages = tiling.is_light ? 3 : tiling.in_turns ? 6 : 4;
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
                   .gate = tiling.gate};
  const int row_tiles = ceil_div(p.m, s.rows);
  const int column_tiles = ceil_div(p.n, s.columns);
  s.tiles = p.batches * row_tiles * column_tiles;
  s.clusters =
      s.splits > 1 ? s.tiles : std::min(s.tiles, target.compute_units * (tiling.is_light ? 2 : 1));
  s.tap_steps = Divisor(count_tap_steps(product));
  s.steps = count_steps(product);
  s.step_depth = gpu::row_bytes / bytes_of(product.b);
  if (residual) {
    s.residual_columns = gpu::row_bytes / bytes_of(*residual);
    s.residual_steps = ceil_div(s.columns, s.residual_columns);
  }

  // A small b that all multiprocessors read again and again would overload its few cache lines.
  const int budget =
      tiling.is_light ? (target.local_bytes - reserved_bytes) / 2 : target.local_bytes;
  const int other_bytes = min_kept_stages * s.rows * gpu::row_bytes +
                          s.warps() * HopperSchedule::slab_bytes + reserved_bytes;
  s.keeps_b = p.batches == 1 && s.tiles > s.clusters && s.clusters % column_tiles == 0 &&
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
  const double step =
      std::max(area / 32, 2.3 * rows + 0.41 * columns + 20) + 0.46 * (rows + columns);
  const double products = step * ceil_div(count_steps(product), tiling.splits);
  const double ending =
      1500 +
      area / 128 *
          (product.epilogue.has_costly_activation() || bytes_of(product.c.value()) == 1 ? 22 : 10);

  const std::int64_t groups = count_tiles(p, tiling) * tiling.splits;
  const auto waves = static_cast<double>(ceil_div<std::int64_t>(groups, target.compute_units));
  const bool hides_endings = (tiling.in_turns || tiling.is_light) && waves > 1;
  const double time = hides_endings ? waves * std::max(products * (tiling.is_light ? 1.33 : 1),
                                                       (products + ending) / 2) +
                                          ending
                                    : waves * (products + ending);
  if (tiling.splits == 1) return time;
  // Large clusters cannot reach every multiprocessor.
  const bool overflows = tiling.splits > 2 && !tiling.is_light &&
                         20 * groups > 17 * std::int64_t{target.compute_units};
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

TensorMap map_windows(const ProductProblem& p, std::int32_t box_rows) {
  const Window::Axis& x = p.window.x;
  const Window::Axis& y = p.window.y;
  const std::int64_t pixel = p.a_row_stride;
  return {.kind = TensorMap::Kind::windows,
          .dtype = p.a.type,
          .data = p.a.data,
          .extents = {std::int64_t{p.depth} * p.batches, x.input, y.input,
                      p.m / (x.output.value() * y.output.value())},
          .strides = {pixel, pixel * x.input, pixel * x.input * y.input},
          .box_rows = box_rows,
          .first_origin = {-x.pad_before, -y.pad_before},
          .overhang = {overhang(x), overhang(y)},
          .step = {x.stride, y.stride}};
}

gpu::HopperProduct with_maps(const ProductProblem& p, const HopperSchedule& s) {
  gpu::HopperProduct product{.problem = p, .schedule = s};
  if (p.windowed) {
    product.a = map_windows(p, s.rows);
    product.b = map_matrices(p.b, {p.depth, std::int64_t{p.n} * p.batches, p.window.taps()},
                             p.b_row_stride, p.depth, s.columns);
  } else {
    product.a = map_matrices(p.a, {p.depth, p.m, p.batches}, p.a_row_stride,
                             p.a_batch.axes[0].stride, s.rows);
    product.b = map_matrices(p.b, {p.depth, p.n, p.batches}, p.b_row_stride,
                             p.b_batch.axes[0].stride, s.columns);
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

template <int... Bands, int... Columns, bool OfBytes>
void launch_instance(Emitter& emit, const PendingProduct& product, const HopperSchedule& s,
                     const PendingBytes& bytes,
                     KernelList<gpu::HopperGemm<Bands, Columns, OfBytes>...> /*instances*/) {
  const int bands = s.rows / HopperSchedule::band_rows / (s.in_turns ? 1 : s.warpgroups);
  const auto launch = [&]<class Kernel>(KernelList<Kernel>) {
    emit.launch(
        [=](Binder& bind) {
          Kernel kernel{with_maps(product(bind), s)};
          if (bytes) kernel.bytes = bytes(bind);
          return kernel;
        },
        ops::work_of(product.outline));
  };
  ((bands == Bands && s.columns == Columns
        ? launch(KernelList<gpu::HopperGemm<Bands, Columns, OfBytes>>{})
        : void()),
   ...);
}

/// A slab is a whole row of local memory wide, so 8-bit results need tiles that fill it.
bool suits_bytes(const PendingProduct& product, const HopperTiling& tiling) {
  return tiling.columns % gpu::row_bytes == 0 || bytes_of(product.c.value()) > 1 ||
         (tiling.columns == 64 && product.outline.n <= 64);
}

/// The tilings that can compute a product that `can_copy`, with the likely fastest first.
std::vector<HopperTiling> list_hopper_tilings(const PendingProduct& product, Activation::Kind gate,
                                              const Target& target) {
  std::vector<HopperTiling> found;
  const ProductProblem& p = product.outline;
  const std::optional<View>& residual = product.epilogue.residual();
  const int steps = count_steps(product);
  const bool has_bytes = bytes_of(product.b) == 1;
  for (HopperTiling tiling : tilings) {
    tiling.gate = gate;
    if (gate != Activation::Kind::none && tiling.columns % HopperSchedule::gated_columns != 0)
      continue;
    if (has_bytes && !suits_bytes(product, tiling)) continue;
    // All the residual's steps must fit the ring when a turn is passed on.
    if (tiling.in_turns && residual) {
      const HopperSchedule s = schedule_of(product, tiling, target);
      if (s.residual_steps >= s.stages.value()) continue;
    }
    found.push_back(tiling);
    if (has_bytes || tiling.in_turns || std::max(tiling.rows, tiling.columns) > 128) continue;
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
  for (const HopperTiling& tiling : list_hopper_tilings(product, traits.gate, target))
    gemms.methods.push_back(std::make_shared<TiledOnHopper>(tiling));
  add_few_rows(gemms, product, traits, target);
  return gemms;
}

[[maybe_unused]] const bool has_hopper_gemms =
    gpu::vendor_gemms.add(sm90_kernels, list_hopper_gemms);

}  // namespace

void launch_byte_product(Emitter& emit, const PendingProduct& product, const PendingBytes& bytes) {
  require(can_copy(product) && has_aligned_rows(product.outline, product.c.value()),
          "internal error: the copy engine cannot read a quantised product");
  const HopperTiling tiling = emit.choose(
      ops::describe(product.outline, concat(product.b.dtype, " to ", product.c.value().dtype)),
      list_hopper_tilings(product, Activation::Kind::none, emit.target()));
  launch_instance(emit, product, schedule_of(product, tiling, emit.target()), bytes,
                  gpu::hopper_byte_gemms{});
}

}  // namespace syclone::nvidia
