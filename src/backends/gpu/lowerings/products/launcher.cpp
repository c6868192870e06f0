#include "backends/gpu/lowerings/products/launcher.hpp"

#include <algorithm>
#include <array>
#include <variant>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "backends/gpu/products.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/kernels/visit_float.hpp"
#include "ops/nn/conv.hpp"

namespace syclone::gpu {
namespace {

template <class T, class TileShape>
void launch_tiles(Emitter& emit, const ops::PendingProduct& problem) {
  const ProductProblem& outline = problem.outline;
  // A problem with too few tiles to fill the device is also split along k, unless c has gaps.
  constexpr std::int32_t min_split_steps = 4;
  const auto steps = ceil_div<std::int32_t>(outline.k(), row_bytes / sizeof(T));
  const std::int64_t capacity = 2 * emit.target().compute_units / count_tiles<TileShape>(outline);
  const auto wanted =
      capacity < 3 || steps < 3 * min_split_steps ||
              outline.c_row_stride > outline.batches * outline.n
          ? 1
          : static_cast<std::int32_t>(std::min<std::int64_t>(capacity, steps / min_split_steps));
  const std::int32_t steps_per_split = ceil_div(steps, wanted);
  const std::int32_t splits = ceil_div(steps, steps_per_split);
  const GemmSchedule schedule{Divisor(ceil_div(outline.n, TileShape::columns)),
                              Divisor(ceil_div(outline.m, TileShape::rows)), Divisor(splits),
                              Divisor(outline.depth), steps_per_split};
  const auto launch_gemm = [&](const auto& bound) {
    if (outline.windowed) {
      emit.launch([=](Binder& bind) { return Gemm<T, TileShape, true>{bound(bind), schedule}; },
                  ops::work_of(outline));
    } else {
      emit.launch([=](Binder& bind) { return Gemm<T, TileShape, false>{bound(bind), schedule}; },
                  ops::work_of(outline));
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
    return SumSplits{bind.read(partial).as<float>(), whole.c, whole.epilogue,
                     Divisor(whole.c_row_stride),    size,    splits};
  });
}

/// The kernels for any GPU. The first three tiles need a matrix unit.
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

using Vendor = std::shared_ptr<const VendorGemm>;

struct Method {
  bool operator==(const Method&) const = default;

  std::variant<Plain, Vendor> kernel;
};

std::string to_string(const Method& method) {
  if (const auto* vendor = std::get_if<Vendor>(&method.kernel)) return (*vendor)->name();
  return std::array{"small tiles",    "tall tiles",      "large tiles", "small FMA tiles",
                    "tall FMA tiles", "large FMA tiles", "streamed",    "direct"}
      .at(static_cast<std::size_t>(std::get<Plain>(method.kernel)));
}

/// Of a small, a tall and a large tile, the largest that still gives every multiprocessor work, and
/// that is not mostly empty. With a short k the epilogue dominates, and small tiles hide it better.
std::size_t usual_size(const ProductProblem& p, std::int64_t units) {
  const bool wide = round_up(p.n, LargeTile::columns) * 8 <= round_up(p.n, TallTile::columns) * 9;
  if (p.k() >= 256 && wide && count_tiles<LargeTile>(p) >= units) return 2;
  return p.m > SmallTile::rows && count_tiles<TallTile>(p) >= units ? 1 : 0;
}

std::vector<Plain> list_tiles(DType type, bool on_matrix_unit, const Target& target) {
  if (on_matrix_unit) return {Plain::small, Plain::tall, Plain::large};
  std::vector tiles{Plain::small_fma};
  if (type != DType::float32) return tiles;
  if (target.local_bytes >= TallFmaTile::local_bytes) tiles.push_back(Plain::tall_fma);
  if (target.local_bytes >= LargeFmaTile::local_bytes) tiles.push_back(Plain::large_fma);
  return tiles;
}

/// The default comes first.
std::vector<Method> list_methods(const ProductProblem& p, DType type, bool on_matrix_unit,
                                 const VendorGemms& vendor, const Target& target) {
  constexpr int max_streamed_rows = 4;
  const std::vector<Plain> tiles = list_tiles(type, on_matrix_unit, target);
  std::vector<Method> methods{
      {tiles[std::min(usual_size(p, target.compute_units), tiles.size() - 1)]}};
  for (const Plain tile : tiles) methods.push_back({tile});
  for (const Vendor& method : vendor.methods) methods.push_back({method});
  if (vendor.is_preferred) methods.front() = {vendor.methods.front()};
  if (!p.windowed && p.m <= max_streamed_rows) {
    methods.push_back({Plain::streamed});
    if (!vendor.streams && (p.m == 1 || !on_matrix_unit)) methods.front() = methods.back();
  }
  return methods;
}

template <class T>
void launch_plain(Emitter& emit, const ops::PendingProduct& product, Plain kernel) {
  using TallFma = std::conditional_t<std::is_same_v<T, float>, TallFmaTile, FmaTile>;
  using LargeFma = std::conditional_t<std::is_same_v<T, float>, LargeFmaTile, FmaTile>;
  const ProductProblem& p = product.outline;
  switch (kernel) {
    case Plain::small: return launch_tiles<T, SmallTile>(emit, product);
    case Plain::tall: return launch_tiles<T, TallTile>(emit, product);
    case Plain::large: return launch_tiles<T, LargeTile>(emit, product);
    case Plain::small_fma: return launch_tiles<T, FmaTile>(emit, product);
    case Plain::tall_fma: return launch_tiles<T, TallFma>(emit, product);
    case Plain::large_fma: return launch_tiles<T, LargeFma>(emit, product);
    default:
      return emit.launch([product, rows = Divisor(p.m), columns = Divisor(p.n)](
                             Binder& bind) { return Gemv{product(bind), rows, columns}; },
                         ops::work_of(p));
  }
}

Method choose_method(Emitter& emit, const ops::PendingProduct& product,
                     const std::vector<Method>& methods, bool is_gated = false) {
  return emit.choose(
      ops::describe(product.outline, concat(is_half(product.a.value().dtype) ? "halves" : "floats",
                                            is_gated ? ", gated" : "")),
      methods);
}

void launch_method(Emitter& emit, const ops::PendingProduct& product, const Method& method) {
  if (const auto* kernel = std::get_if<Vendor>(&method.kernel))
    return (*kernel)->launch(emit, product);
  visit_float(product.a.value().dtype,
              [&]<class T>(T) { launch_plain<T>(emit, product, std::get<Plain>(method.kernel)); });
}

class GemmLauncher final : public ops::ProductLauncher {
 public:
  GemmLauncher(Lowering& lowering, const ops::EpilogueSpec& epilogue)
      : lowering_(lowering), epilogue_(epilogue) {}

  [[nodiscard]] View rows(Emitter& emit, const View& view, bool is_image) const override {
    const DType type = lowering_.factor_type();
    if (!is_image) return align_rows(emit, view, type);
    // Pixels may have gaps between them, as in a part of a concatenation.
    const Layout pixels = view.layout.axes(0, view.layout.rank() - 2);
    const bool is_even =
        view.layout.is_dense() || (view.shape().end()[-2] == 1 && ops::even_stride(pixels) > 0);
    return is_even ? align_rows(emit, view, type) : stage(emit, view, type);
  }

  void launch(ProductProblem outline, const View& a, const ops::RightFactor& factor,
              const View& result) const override {
    Emitter& emit = lowering_.emitter();
    const Target& target = emit.target();
    ops::PendingProduct product{outline, a, {}, result, {lowering_, epilogue_}};
    const auto& residual = product.epilogue.residual();
    // The direct kernel lays b out in its own way, so where it may be chosen, b waits for the
    // choice.
    const bool may_be_direct = !target.local_memory_is_fast && a.dtype == DType::float32 &&
                               result.dtype == DType::float32 &&
                               (!residual || residual->dtype == DType::float32);
    if (!may_be_direct) {
      product.b = prepare_right(lowering_, factor.name, factor, product.outline);
      launch_product(emit, product, {lowering_.facts(factor.operand).is_fixed},
                     lowering_.allows_tf32());
      return;
    }
    std::vector<Method> methods = list_methods(
        outline, a.dtype, uses_matrix_unit(target, a.dtype, lowering_.allows_tf32()), {}, target);
    methods.insert(methods.begin(), {Plain::direct});
    const Method method = choose_method(emit, product, methods);
    if (method == Method{Plain::direct}) return launch_direct(product, factor);
    product.b = prepare_right(lowering_, factor.name, factor, product.outline);
    launch_method(emit, product, method);
  }

 private:
  void launch_direct(ops::PendingProduct product, const ops::RightFactor& factor) const {
    constexpr std::int64_t panel = DirectGemm::panel;
    ProductProblem& p = product.outline;
    const std::int64_t panels = ceil_div<std::int64_t>(p.n, panel);
    product.b = lowering_.prepared(
        factor.operand, "panels of " + factor.name, [&](Emitter& emit, const View& view) {
          View b = factor.read(emit, view);
          const std::int64_t n_axis = b.layout.rank() - factor.tap_axes - 2;
          Shape after(b.layout.rank());
          after[n_axis] = panels * panel - p.n;
          after.back() = round_up<std::int64_t>(b.shape().back(), quad) - b.shape().back();
          if (after != Shape(after.size()))
            b = ops::pad(emit, b, Shape(after.size()), after, ops::zero(emit, DType::float32),
                         DType::float32);
          b = ops::split_axis(b, n_axis, panels);
          Axes order = all_axes(b.layout.rank());
          std::rotate(order.begin() + n_axis + 1, order.begin() + n_axis + 2, order.end());
          return ops::make_dense(emit, rows(emit, b.with(b.layout.transposed(order)), true),
                                 DType::float32);
        });
    factor.describe(product.b, factor.tap_axes + 2, p);

    Emitter& emit = lowering_.emitter();
    std::optional<View> zeros;
    if (p.windowed) zeros = ops::zero(emit, DType::float32, {p.depth});
    emit.launch(
        [=, row_tiles = Divisor(ceil_div(p.m, DirectGemm::rows))](Binder& bind) {
          return DirectGemm{product(bind), zeros ? bind.read(*zeros).as<float>() : nullptr,
                            row_tiles, Divisor(panels)};
        },
        ops::work_of(p));
  }

  Lowering& lowering_;
  ops::EpilogueSpec epilogue_;
};

std::unique_ptr<ops::ProductLauncher> make_gemm_launcher(Lowering& lowering,
                                                         const ops::EpilogueSpec& epilogue) {
  return std::make_unique<GemmLauncher>(lowering, epilogue);
}

[[maybe_unused]] const bool has_gemm_launcher =
    ops::tuned_launcher.add(kernels, make_gemm_launcher);

}  // namespace

bool launch_product(Emitter& emit, const ops::PendingProduct& product, const ProductTraits& traits,
                    bool allows_tf32) {
  const Target& target = emit.target();
  const DType type = product.a.value().dtype;
  const bool on_matrix_unit = uses_matrix_unit(target, type, allows_tf32);
  const VendorGemms vendor =
      (on_matrix_unit ? vendor_gemms(target, product, traits, target) : std::nullopt)
          .value_or(VendorGemms{});
  const bool is_gated = traits.gate != Activation::Kind::none;
  std::vector<Method> methods =
      is_gated ? std::vector<Method>()
               : list_methods(product.outline, type, on_matrix_unit, vendor, target);
  for (std::size_t index = 0; is_gated && index < vendor.methods.size(); ++index)
    methods.push_back({vendor.methods[index]});
  if (methods.empty()) return false;
  launch_method(emit, product, choose_method(emit, product, methods, is_gated));
  return true;
}

constinit decltype(vendor_gemms) vendor_gemms;

}  // namespace syclone::gpu
