#include "backends/gpu/lowerings/products/launcher.hpp"

#include <algorithm>
#include <array>
#include <variant>

#include "backends/gpu/direct/kernels.hpp"
#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "backends/gpu/products.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/kernels/visit_float.hpp"
#include "ops/nn/conv.hpp"

namespace syclone::gpu {
namespace {

/// The kernels that are no `GemmMethod`, as they need more than a product.
enum class Plain : std::uint8_t { streamed, direct, wide_direct };

struct Method {
  bool operator==(const Method&) const = default;

  std::variant<Plain, std::shared_ptr<const GemmMethod>> kernel;
};

std::string to_string(const Method& method) {
  if (const auto* plain = std::get_if<Plain>(&method.kernel))
    return std::array{"streamed", "direct", "wide direct"}.at(static_cast<std::size_t>(*plain));
  return std::get<1>(method.kernel)->name();
}

/// The default comes first.
std::vector<Method> list_methods(const ProductProblem& p, DType type, bool allows_tf32,
                                 const ProductTraits& traits, const VendorGemms& vendor,
                                 const Target& target) {
  constexpr int max_streamed_rows = 4;
  const GemmMethods tiles = tiled_gemms(target, p, type, allows_tf32, traits, target).value();
  std::vector<Method> methods{{vendor.is_preferred ? vendor.methods.front() : tiles.front()}};
  for (const auto& method : tiles) methods.push_back({method});
  for (const auto& method : vendor.methods) methods.push_back({method});
  if (!p.windowed && p.m <= max_streamed_rows) {
    methods.push_back({Plain::streamed});
    if (!vendor.streams && (p.m == 1 || !uses_matrix_unit(target, type, allows_tf32)))
      methods.front() = methods.back();
  }
  return methods;
}

Method choose_method(Emitter& emit, const ops::PendingProduct& product,
                     const std::vector<Method>& methods, bool is_gated = false) {
  return emit.choose(
      ops::describe(product.outline, concat(is_half(product.a.value().dtype) ? "halves" : "floats",
                                            is_gated ? ", gated" : "")),
      methods);
}

void launch_method(Emitter& emit, const ops::PendingProduct& product, const ProductTraits& traits,
                   const Method& method) {
  if (method == Method{Plain::streamed}) return launch_gemv(emit, product, traits);
  std::get<1>(method.kernel)->launch(emit, product);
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
    const bool may_be_direct = target.kernel_set == &direct_kernels && a.dtype == DType::float32 &&
                               result.dtype == DType::float32 &&
                               (!residual || residual->dtype == DType::float32);
    if (!may_be_direct) {
      product.b = prepare_right(lowering_, factor.name, factor, product.outline);
      launch_product(emit, product, {lowering_.facts(factor.operand).is_fixed},
                     lowering_.allows_tf32());
      return;
    }
    std::vector<Method> methods = list_methods(outline, a.dtype, false, {}, {}, target);
    const bool is_wide = target.vector_width >= 16 && 2 * outline.n > WideDirectGemm::panel;
    methods.insert(
        methods.begin(),
        {{is_wide ? Plain::wide_direct : Plain::direct}, {Plain::direct}, {Plain::wide_direct}});
    const Method method = choose_method(emit, product, methods);
    if (method == Method{Plain::direct}) return launch_direct<NarrowDirectGemm>(product, factor);
    if (method == Method{Plain::wide_direct}) return launch_direct<WideDirectGemm>(product, factor);
    product.b = prepare_right(lowering_, factor.name, factor, product.outline);
    launch_method(emit, product, {}, method);
  }

 private:
  template <class Kernel>
  void launch_direct(ops::PendingProduct product, const ops::RightFactor& factor) const {
    constexpr std::int64_t panel = Kernel::panel;
    ProductProblem& p = product.outline;
    const std::int64_t panels = ceil_div<std::int64_t>(p.n, panel);
    product.b = lowering_.prepared(
        factor.operand, concat("panels of ", panel, " of ", factor.name),
        [&](Emitter& emit, const View& view) {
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
        [=, cores = emit.target().compute_units](Binder& bind) {
          return Kernel{product(bind), zeros ? bind.read(*zeros).as<float>() : nullptr, cores};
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
               : list_methods(product.outline, type, allows_tf32, traits, vendor, target);
  for (std::size_t index = 0; is_gated && index < vendor.methods.size(); ++index)
    methods.push_back({vendor.methods[index]});
  if (methods.empty()) return false;
  launch_method(emit, product, traits, choose_method(emit, product, methods, is_gated));
  return true;
}

void launch_gemv(Emitter& emit, const ops::PendingProduct& product, const ProductTraits& traits,
                 const std::optional<ops::PendingWeights>& weights,
                 const std::optional<View>& norm_scale, float epsilon) {
  const auto launch = [&]<class Kernel>(KernelList<Kernel>) {
    const int wanted = ceil_div(product.outline.depth, Kernel::run * Kernel::in_flight);
    const int group_size =
        std::min(round_up(wanted, std::ranges::max(emit.target().sub_group_sizes)), max_group_size);
    Work work = ops::work_of(product.outline);
    if (traits.gate != Activation::Kind::none) work.operations *= 2;
    emit.launch(
        [=](Binder& bind) {
          return Kernel{{product(bind), weights ? (*weights)(bind) : QuantizedWeights{},
                         norm_scale ? bind.read(*norm_scale).as<float>() : nullptr, epsilon,
                         traits.gate, traits.has_fixed_weights},
                        group_size};
        },
        work);
  };
  visit_float(weights ? weights->scales.dtype : product.b.dtype, [&]<class T>(T) {
    weights ? launch(KernelList<Gemv<Nibbles<T>>>{}) : launch(KernelList<Gemv<T>>{});
  });
}

constinit decltype(tiled_gemms) tiled_gemms;
constinit decltype(vendor_gemms) vendor_gemms;

}  // namespace syclone::gpu
