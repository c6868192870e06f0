#include "backends/gpu/lowerings/products/launcher.hpp"

#include <algorithm>
#include <array>
#include <variant>

#include "backends/gpu/products.hpp"
#include "ops/kernels/visit_float.hpp"
#include "ops/elementwise/map.hpp"
#include "backends/nvidia/hopper_tiling.hpp"
#include "backends/gpu/lowerings/staging.hpp"

namespace syclone::ops {
namespace {


template <class TileShape>
std::int64_t count_tiles(const ProductProblem& p) {
  return std::int64_t{p.batches} * ceil_div(p.m, TileShape::rows) *
         ceil_div(p.n, TileShape::columns);
}

template <class T, class TileShape>
void launch_tiles(Emitter& emit, const PendingProduct& problem) {
  const ProductProblem& outline = problem.outline;
  // A problem with too few tiles to fill the device is also split along k.
  constexpr std::int32_t min_split_steps = 4;
  const auto steps = ceil_div<std::int32_t>(outline.k(), gpu::row_bytes / sizeof(T));
  const std::int64_t room = 2 * emit.target().compute_units / count_tiles<TileShape>(outline);
  const auto wanted =
      room < 3 || steps < 3 * min_split_steps
          ? 1
          : static_cast<std::int32_t>(std::min<std::int64_t>(room, steps / min_split_steps));
  const std::int32_t steps_per_split = ceil_div(steps, wanted);
  const std::int32_t splits = ceil_div(steps, steps_per_split);
  const gpu::GemmSchedule schedule{Divisor(ceil_div(outline.n, TileShape::columns)),
                                   Divisor(ceil_div(outline.m, TileShape::rows)), Divisor(splits),
                                   Divisor(outline.depth), steps_per_split};
  const auto launch_gemm = [&](const auto& bound) {
    if (outline.windowed) {
      emit.launch(
          [=](Binder& bind) { return gpu::Gemm<T, TileShape, true>{bound(bind), schedule}; },
          work_of(outline));
    } else {
      emit.launch(
          [=](Binder& bind) { return gpu::Gemm<T, TileShape, false>{bound(bind), schedule}; },
          work_of(outline));
    }
  };
  if (splits == 1) return launch_gemm(problem);

  const std::int32_t size = outline.batches * outline.m * outline.n;
  const View partial = emit.allocate(DType::float32, {splits, size});
  launch_gemm([=](Binder& bind) {
    ProductProblem part = problem(bind);
    part.c = bind.write(partial);
    part.epilogue = {};
    return part;
  });
  emit.launch([=](Binder& bind) {
    const ProductProblem whole = problem(bind);
    return gpu::SumSplits{bind.read(partial).as<float>(), whole.c, whole.epilogue,
                          Divisor(whole.c_row_stride),    size,    splits};
  });
}

/// The kernels that need no copy engine.
enum class Plain : std::uint8_t {
  small,
  tall,
  large,
  small_fma,
  tall_fma,
  large_fma,
  streamed,
  direct
};

struct Method {
  bool operator==(const Method&) const = default;

  std::variant<Plain, HopperTiling> kernel;
};

std::string to_string(const Method& method) {
  if (const auto* tiling = std::get_if<HopperTiling>(&method.kernel)) return to_string(*tiling);
  return std::array{"small tiles",    "tall tiles",      "large tiles", "small FMA tiles",
                    "tall FMA tiles", "large FMA tiles", "streamed",    "direct"}
      .at(static_cast<std::size_t>(std::get<Plain>(method.kernel)));
}

/// Of a small, a tall and a large tile, the largest that still gives every multiprocessor work, and
/// that is not mostly empty. With a short k the epilogue dominates, and small tiles hide it better.
std::size_t usual_size(const ProductProblem& p, std::int64_t units) {
  const bool wide =
      round_up(p.n, gpu::LargeTile::columns) * 8 <= round_up(p.n, gpu::TallTile::columns) * 9;
  if (p.k() >= 256 && wide && count_tiles<gpu::LargeTile>(p) >= units) return 2;
  return p.m > gpu::SmallTile::rows && count_tiles<gpu::TallTile>(p) >= units ? 1 : 0;
}

std::vector<Plain> list_tiles(DType type, bool on_tensor_cores, const Target& target) {
  if (on_tensor_cores) return {Plain::small, Plain::tall, Plain::large};
  std::vector tiles{Plain::small_fma};
  if (type != DType::float32) return tiles;
  if (target.local_bytes >= gpu::TallFmaTile::local_bytes) tiles.push_back(Plain::tall_fma);
  if (target.local_bytes >= gpu::LargeFmaTile::local_bytes) tiles.push_back(Plain::large_fma);
  return tiles;
}

/// The copy engine fills each tap up to whole steps, and a cluster splits k in eight at most.
bool suits_hopper(const ProductProblem& p, DType type, const Target& target) {
  const auto step = to_int32(gpu::row_bytes / size_of(type));
  const bool is_padded = p.window.taps() > 1 && 2 * p.depth < step;
  const bool is_long =
      p.k() > 256 * step && 8 * count_tiles<gpu::SmallTile>(p) < target.compute_units;
  return !is_padded && !is_long;
}

/// The default comes first.
std::vector<Method> list_methods(const ProductProblem& p, DType type, bool on_tensor_cores,
                                 const std::vector<HopperTiling>& tilings, const Target& target) {
  constexpr int max_streamed_rows = 4;
  const std::vector<Plain> tiles = list_tiles(type, on_tensor_cores, target);
  std::vector<Method> methods{
      {tiles[std::min(usual_size(p, target.compute_units), tiles.size() - 1)]}};
  for (const Plain tile : tiles) methods.push_back({tile});
  for (const HopperTiling& tiling : tilings) methods.push_back({tiling});
  if (!tilings.empty() && suits_hopper(p, type, target)) methods.front() = {tilings.front()};
  if (!p.windowed && p.m <= max_streamed_rows) {
    methods.push_back({Plain::streamed});
    if (p.m == 1 || !on_tensor_cores) methods.front() = methods.back();
  }
  return methods;
}

template <class T>
void launch_plain(Emitter& emit, const PendingProduct& product, Plain kernel) {
  using TallFma = std::conditional_t<std::is_same_v<T, float>, gpu::TallFmaTile, gpu::FmaTile>;
  using LargeFma = std::conditional_t<std::is_same_v<T, float>, gpu::LargeFmaTile, gpu::FmaTile>;
  const ProductProblem& p = product.outline;
  switch (kernel) {
    case Plain::small: return launch_tiles<T, gpu::SmallTile>(emit, product);
    case Plain::tall: return launch_tiles<T, gpu::TallTile>(emit, product);
    case Plain::large: return launch_tiles<T, gpu::LargeTile>(emit, product);
    case Plain::small_fma: return launch_tiles<T, gpu::FmaTile>(emit, product);
    case Plain::tall_fma: return launch_tiles<T, TallFma>(emit, product);
    case Plain::large_fma: return launch_tiles<T, LargeFma>(emit, product);
    default:
      return emit.launch([product, rows = Divisor(p.m), columns = Divisor(p.n)](
                             Binder& bind) { return gpu::Gemv{product(bind), rows, columns}; },
                         work_of(p));
  }
}

class GpuLauncher final : public ProductLauncher {
 public:
  GpuLauncher(Lowering& lowering, const EpilogueSpec& epilogue) : lowering_(lowering), epilogue_(epilogue) {}

  [[nodiscard]] KernelFamily kernels() const override { return KernelFamily::gpu; }

  [[nodiscard]] View rows(Emitter& emit, const View& view, bool is_image) const override {
    const DType type = lowering_.factor_type();
    if (is_image && !view.layout.is_dense()) return gpu::stage(emit, view, type);
    const View aligned = gpu::align_rows(emit, view, type);
    return is_image ? make_dense(emit, aligned, type) : aligned;
  }

  void launch(ProductProblem outline, const View& a, const RightFactor& factor,
              const View& result) const override {
    Emitter& emit = lowering_.emitter();
    const Target& target = emit.target();
    const bool on_tensor_cores =
        target.tensor_cores && (is_half(a.dtype) || lowering_.allows_tf32());
    PendingProduct product{outline, a, {}, result, {lowering_, epilogue_, kernels()}};
    const auto& residual = product.epilogue.residual();
    // The direct kernel has a b of its own, so the other one must not be made before it is needed.
    const bool may_be_direct = !target.local_memory_is_fast && a.dtype == DType::float32 &&
                               result.dtype == DType::float32 &&
                               (!residual || residual->dtype == DType::float32);
    if (!may_be_direct) product.b = prepare_right(lowering_, factor.name, factor, product.outline);

    std::vector<Method> methods =
        list_methods(outline, a.dtype, on_tensor_cores,
                     on_tensor_cores && target.hopper ? list_hopper_tilings(product, target)
                                                      : std::vector<HopperTiling>(),
                     target);
    if (may_be_direct) methods.insert(methods.begin(), {Plain::direct});
    const Method method =
        emit.choose(describe(outline, is_half(a.dtype) ? "halves" : "floats"), methods);
    if (method == Method{Plain::direct}) return launch_direct(product, factor);
    if (may_be_direct) product.b = prepare_right(lowering_, factor.name, factor, product.outline);
    if (const auto* tiling = std::get_if<HopperTiling>(&method.kernel))
      return launch_on_hopper(emit, product, *tiling);
    visit_float(a.dtype, [&]<class T>(T) {
      launch_plain<T>(emit, product, std::get<Plain>(method.kernel));
    });
  }

 private:
  void launch_direct(PendingProduct product, const RightFactor& factor) const {
    constexpr std::int64_t panel = gpu::DirectGemm::panel;
    ProductProblem& p = product.outline;
    const std::int64_t panels = ceil_div<std::int64_t>(p.n, panel);
    product.b = lowering_.prepared(
        factor.operand, "panels of " + factor.name, [&](Emitter& emit, const View& view) {
          View b = factor.read(emit, view);
          const std::int64_t n_axis = b.layout.rank() - factor.tap_axes - 2;
          Shape after(b.layout.rank());
          after[n_axis] = panels * panel - p.n;
          after.back() = round_up<std::int64_t>(b.shape().back(), gpu::quad) - b.shape().back();
          if (after != Shape(after.size()))
            b = pad(emit, b, Shape(after.size()), after, zero(emit, DType::float32),
                    DType::float32);
          b = split_axis(b, n_axis, panels);
          Axes order = all_axes(b.layout.rank());
          std::rotate(order.begin() + n_axis + 1, order.begin() + n_axis + 2, order.end());
          return rows(emit, b.with(b.layout.transposed(order)), true);
        });
    factor.describe(product.b, factor.tap_axes + 2, p);

    Emitter& emit = lowering_.emitter();
    std::optional<View> zeros;
    if (p.windowed) zeros = zero(emit, DType::float32, {p.depth});
    emit.launch(
        [=, row_tiles = Divisor(ceil_div(p.m, gpu::DirectGemm::rows))](Binder& bind) {
          return gpu::DirectGemm{product(bind), zeros ? bind.read(*zeros).as<float>() : nullptr,
                                 row_tiles, Divisor(panels)};
        },
        work_of(p));
  }

  Lowering& lowering_;
  EpilogueSpec epilogue_;
};

}  // namespace

std::unique_ptr<ProductLauncher> make_gpu_launcher(Lowering& lowering, const EpilogueSpec& epilogue) {
  return std::make_unique<GpuLauncher>(lowering, epilogue);
}

}  // namespace syclone::ops
