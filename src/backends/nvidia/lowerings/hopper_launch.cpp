// Describes the matrices of a product to the copy engine, and launches `gpu::HopperGemm`.
#include "backends/nvidia/lowerings/hopper_launch.hpp"

#include <algorithm>
#include <array>

#include "backends/gpu/lowerings/products/launcher.hpp"
#include "backends/gpu/lowerings/products/tiles.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/lowerings/few_rows.hpp"
#include "backends/nvidia/lowerings/hopper_tiling.hpp"

namespace syclone::nvidia {
namespace {

using gpu::HopperSchedule;
using gpu::TensorMap;
using ops::PendingProduct;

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

class TiledOnHopper final : public gpu::GemmMethod {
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
      p.k() > 256 * step &&
      8 * gpu::count_tiles(p, gpu::SmallTile::rows, gpu::SmallTile::columns) < target.compute_units;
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
        return map_matrices(bind.read(view), {view.shape()[1], view.shape()[0], 1},
                            view.layout.strides[0], 0, box_rows);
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

[[maybe_unused]] const bool has_hopper_gemms =
    gpu::vendor_gemms.add(sm90_kernels, list_hopper_gemms);

}  // namespace

bool fits_tensor_map(const Window& window) {
  return window.is_flat() && fits_corners(window.x) && fits_corners(window.y);
}

void launch_training_product(Emitter& emit, const PendingProduct& product,
                             const TrainingTraits& traits) {
  constexpr std::array readings{"halves in training", "halves, b across"};
  constexpr std::array companions{"", ", keeping slopes", ", by a ReLU's slope",
                                  ", by a kept slope"};
  const HopperTiling tiling = emit.choose(
      ops::describe(product.outline, concat(readings.at(static_cast<int>(traits.across)),
                                            companions.at(static_cast<int>(traits.companion)),
                                            traits.adapter ? ", adapted" : "")),
      with_pairs(list_hopper_tilings(product,
                                     {.across = traits.across,
                                      .companion = traits.companion,
                                      .has_adapter = traits.adapter.has_value()},
                                     emit.target()),
                 product.outline));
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
