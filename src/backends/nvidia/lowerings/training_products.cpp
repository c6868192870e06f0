// The products of training on Hopper. They read their factors as those lie, so one copy of a weight
// serves both passes, and they take in what an activation needs in each.
#include <cmath>
#include <map>
#include <set>

#include "backends/gpu/lowerings/products/launcher.hpp"
#include "backends/gpu/lowerings/staging.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/lowerings/hopper_launch.hpp"
#include "device/lowerings.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/outer.hpp"
#include "ops/nn/conv.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::nvidia {
namespace {

using gpu::Across;
using gpu::Companion;

constexpr std::int64_t half_run = vector_bytes / sizeof(Float16);

bool has_whole_runs(const ir::Dim& size) {
  return size.is_constant() && size.value() > 0 && size.value() % half_run == 0;
}

/// An operand's leading axes as one, in aligned rows of halves.
View read_left(Lowering& lowering, std::size_t operand) {
  const DType type = lowering.factor_type();
  const View given = lowering.prepared(
      operand, "left factor",
      [type](Emitter& emit, const View& view) { return gpu::align_rows(emit, view, type); });
  const std::int64_t depth = given.shape().back();
  const Extents shape{given.layout.size() / depth, depth};
  const auto rows = given.layout.reshaped(shape);
  if (rows && rows->strides[0] >= depth && rows->strides[0] % half_run == 0)
    return given.with(*rows);
  const View dense = ops::make_dense(lowering.emitter(), given, type);
  return dense.with(dense.layout.reshaped(shape).value());
}

/// Multiplies rows by a matrix, or by a filter of one tap. `traits` lacks only the reading.
void multiply_rows(Lowering& lowering, const ops::EpilogueSpec& epilogue, const View& result,
                   TrainingTraits traits, bool has_adapter = false) {
  const View a = read_left(lowering, 0);
  View b = lowering.prepared_matrix(
      1, "halves as they lie", [type = lowering.factor_type()](Emitter& emit, const View& view) {
        const View matrix = view.with({{view.shape().front(), view.shape().back()},
                                       {view.layout.strides.front(), view.layout.strides.back()},
                                       view.layout.offset});
        const bool is_turned = matrix.layout.strides[0] == 1;
        View rows = gpu::align_rows(emit, is_turned ? ops::turned(matrix) : matrix, type);
        if (rows.layout.strides[0] < rows.shape()[1]) rows = gpu::stage(emit, rows, type);
        return is_turned ? ops::turned(rows) : rows;
      });
  if (lowering.operands()[1].rank() > 2) b = ops::turned(b);
  traits.across = b.layout.strides[1] == 1 ? Across::b : Across::neither;
  if (has_adapter) {
    const std::size_t last = lowering.operands().size() - 1;
    const View right = lowering.input(last);
    traits.adapter = {
        read_left(lowering, last - 1),
        gpu::align_rows(lowering.emitter(), traits.across == Across::b ? right : ops::turned(right),
                        b.dtype)};
  }
  ProductProblem p;
  p.m = to_int32(a.shape()[0]);
  p.depth = to_int32(a.shape()[1]);
  p.n = p.c_row_stride = to_int32(b.shape()[1]);
  p.a_row_stride = to_int32(a.layout.strides[0]);
  p.b_row_stride = to_int32(b.layout.strides[traits.across == Across::b ? 0 : 1]);
  launch_training_product(lowering.emitter(), {p, a, b, result, {lowering, epilogue}}, traits);
}

std::optional<View> multiply_by_shared_matrix(Lowering& lowering,
                                              const ops::EpilogueSpec& epilogue) {
  constexpr std::int64_t min_rows = 32;  // Fewer have kernels of their own.
  const ir::Dims& right = lowering.operands()[1].shape;
  if (!lowering.facts(1).is_read_both_ways || !is_half(lowering.factor_type()) ||
      epilogue.quantization || !std::ranges::all_of(right, has_whole_runs) ||
      element_count(lowering.shape()) < min_rows * right.back().value())
    return std::nullopt;
  View result = lowering.allocate_result();
  multiply_rows(lowering, epilogue, result, {});
  return result;
}

std::optional<View> sum_outer_products(Emitter& emit, const ops::OuterFactors& factors, DType type,
                                       DType storage) {
  constexpr std::int32_t panel = gpu::HopperSchedule::band_rows;
  const auto is_one_matrix = [](const View& view) {
    return view.layout.axes(0, view.layout.rank() - 2).size() == 1 &&
           view.layout.strides.end()[-2] > 0;
  };
  const std::int32_t channels = to_int32(round_up(factors.b.shape().back(), half_run));
  // The copy engine pads each tap to whole panels, which wastes work on few channels.
  if (!is_half(type) || !is_one_matrix(factors.a) || !is_one_matrix(factors.b) ||
      (factors.window && (!fits_tensor_map(*factors.window) || 2 * channels < panel)))
    return std::nullopt;
  const View a = gpu::align_rows(emit, factors.a, type);
  const View b = gpu::align_rows(emit, factors.b, type);
  ProductProblem p;
  p.m = to_int32(factors.a.shape().back());
  p.n = p.c_row_stride =
      factors.window ? factors.window->taps() * round_up(channels, panel) : channels;
  p.depth = to_int32(a.shape().end()[-2]);
  p.a_row_stride = to_int32(a.layout.strides.end()[-2]);
  p.b_row_stride = to_int32(b.layout.strides.end()[-2]);
  const View sums = launch_outer_product(
      emit, {p, a, b, std::nullopt, ops::PendingEpilogue(factors.scale)},
      {.across = Across::both, .window = factors.window, .channels = channels}, storage);
  return sums.with(Layout::dense({sums.shape()[0], 1, p.m, p.n}));
}

/// A `MatMul` by a matrix or a convolution of one tap, with a companion. One that is read is the
/// last operand. One that is written is a second result.
struct AccompaniedProduct final : ops::Product {
  AccompaniedProduct(const ops::EpilogueSpec& epilogue, Companion companion)
      : Product(epilogue), companion(companion) {}

  [[nodiscard]] ir::OpPtr with(const ops::EpilogueSpec& other) const override {
    return std::make_shared<AccompaniedProduct>(other, companion);
  }
  [[nodiscard]] std::int64_t column_axis(std::int64_t rank) const override {
    return rank > 2 ? 0 : 1;
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    ir::Type type{operands[0].dtype, operands[0].shape};
    type.shape.back() = operands[1].shape[column_axis(operands[1].rank())];
    return companion == Companion::gelu ? ir::Type{.dtype = type.dtype, .items = {type, type}}
                                        : type;
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const bool is_written = companion == Companion::gelu;
    const Extents shape =
        is_written ? ir::to_extents(lowering.type().items[0].shape) : lowering.shape();
    View result = emit.allocate(lowering.storage(), shape);
    const View other = is_written ? emit.allocate(lowering.factor_type(), shape)
                                  : ops::dense_input(lowering, lowering.operands().size() - 1,
                                                     lowering.factor_type());
    if (is_written) {
      lowering.give_item(0, result);
      lowering.give_item(1, other);
    }
    if (result.layout.size() > 0)
      multiply_rows(lowering, epilogue, result, {.companion = companion, .companion_view = other});
    return result;
  }

  Companion companion;
};

/// A `MatMul` by a matrix, with the two factors of a thin one as its last operands. It adds their
/// product before its epilogue.
struct AdaptedProduct final : ops::Product {
  using Product::Product;

  [[nodiscard]] ir::OpPtr with(const ops::EpilogueSpec& other) const override {
    return std::make_shared<AdaptedProduct>(other);
  }
  [[nodiscard]] std::int64_t column_axis(std::int64_t /*rank*/) const override { return 1; }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, ops::multiplied_shape(operands[0], operands[1])};
  }

  View lower(Lowering& lowering) const override {
    View result = lowering.allocate_result();
    multiply_rows(lowering, epilogue, result, {}, true);
    return result;
  }
};

bool can_have_companion(const ir::Graph& graph, const ir::Node& node) {
  const auto* product = node.as<ops::Product>();
  if (product == nullptr || node.is_fixed() || node.type.dtype != DType::float32 ||
      product->epilogue.quantization || product->epilogue.activation.kind != Activation::Kind::none)
    return false;
  const ir::Dims& right = graph[node.inputs[1]].type.shape;
  const auto* conv = node.as<ops::Conv>();
  return has_whole_runs(right.front()) && has_whole_runs(right.back()) &&
         (conv != nullptr ? conv->groups == 1 && conv->sliding.is_pointwise() && right.size() > 2
                          : node.as<ops::MatMul>() != nullptr && right.size() == 2);
}

bool is_rectified(ir::Value x) {
  const auto* product = x.as<ops::Product>();
  return ops::is(x, Fn::maximum) ||
         (product != nullptr && product->epilogue.activation.kind == Activation::Kind::clamp);
}

bool is_kept_slope(ir::Value x) {
  const auto* item = x.as<ir::Item>();
  return item != nullptr && item->index == 1 && x.input(0).as<AccompaniedProduct>() != nullptr;
}

/// Folds the gradient of a ReLU or of GELU into the product that gives its seed.
ir::Graph fuse_slopes(const ir::Graph& graph) {
  return passes::rewrite(graph, [](const passes::Site& site) -> ir::Value {
    const auto* op = site.node().as<ops::Elementwise>();
    if (op == nullptr || (op->fn != Fn::when && op->fn != Fn::mul)) return {};
    const ir::Value x = site.operands()[0];
    const ir::Value seed = site.operands()[1];
    if (site.uses(seed) != 1 || !can_have_companion(seed.graph(), seed.node()) ||
        x.type() != seed.type() || !(op->fn == Fn::when ? is_rectified(x) : is_kept_slope(x)))
      return {};
    ir::Values operands = seed.inputs();
    operands.push_back(x);
    seed.graph().set_origin(seed.node().origin);
    return ir::make<AccompaniedProduct>(
        operands, seed.as<ops::Product>()->epilogue,
        op->fn == Fn::when ? Companion::relu_slope : Companion::kept_slope);
  });
}

/// Has a product apply GELU itself, and also keep the slopes if a backward pass needs them.
ir::Graph fuse_kept_gelus(ir::Graph graph) {
  const std::vector<int> uses = graph.use_counts();
  const auto is_gelu = [](const ir::Node& node) {
    return node.as<ops::Elementwise>() != nullptr && node.as<ops::Elementwise>()->fn == Fn::gelu;
  };
  std::map<ir::NodeId, ir::NodeId> inputs;  // By a slope.
  std::set<ir::NodeId> activated;
  std::set<ir::NodeId> fused;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] == 0) continue;
    if (is_gelu(graph[id]) && can_have_companion(graph, graph[graph[id].inputs[0]]))
      activated.insert(graph[id].inputs[0]);
    if (const ir::Value x = ops::find_gelu_of({graph, id}); x && activated.contains(x.id()))
      fused.insert(inputs[id] = x.id());
  }
  std::map<ir::NodeId, ir::Values> results;
  return passes::rewrite(graph, [&](const passes::Site& site) -> ir::Value {
    if (inputs.contains(site.id())) return results.at(inputs.at(site.id()))[1];
    if (is_gelu(site.node()) && fused.contains(site.node().inputs[0]))
      return results.at(site.node().inputs[0])[0];
    if (fused.contains(site.id()))
      results[site.id()] = results_of(ir::make<AccompaniedProduct>(
          site.operands(), site.node().as<ops::Product>()->epilogue, Companion::gelu));
    return {};
  });
}

/// Makes one more step of a product out of its residual, if that is a low-rank adapter's in
/// training.
ir::Graph fuse_adapters(const ir::Graph& graph) {
  return passes::rewrite(graph, [](const passes::Site& site) -> ir::Value {
    const auto* base = site.node().as<ops::MatMul>();
    if (base == nullptr || !base->epilogue.has_residual) return {};
    const ir::Value thin = site.operands().back();
    const auto* adapter = thin.as<ops::MatMul>();
    const ir::Value whole = site.keep();
    if (adapter == nullptr || site.uses(thin) != 1 || adapter->epilogue.has_bias ||
        adapter->epilogue.quantization ||
        adapter->epilogue.activation.kind != Activation::Kind::none ||
        !can_have_companion(whole.graph(), whole.node()))
      return whole;
    const ir::Value right = thin.input(1);
    const ir::Dim& rank = right.shape().front();
    if (right.rank() != 2 || right.node().is_fixed() || !rank.is_constant() || rank == 0 ||
        rank.value() > gpu::HopperSchedule::band_rows)
      return whole;
    // The adapter's factor takes its scale, and must stay within the range of halves.
    constexpr float max_ratio = 256;
    const float ratio = adapter->epilogue.scale / base->epilogue.scale;
    if (const bool is_mild = 1 / max_ratio <= std::abs(ratio) && std::abs(ratio) <= max_ratio;
        !is_mild)
      return whole;

    ops::EpilogueSpec epilogue = base->epilogue;
    ir::Values operands = whole.inputs();
    operands.pop_back();
    epilogue.has_residual = adapter->epilogue.has_residual;
    if (epilogue.has_residual) operands.push_back(thin.inputs().back());
    operands.insert(operands.end(), {thin.input(0), ratio == 1 ? right : right * ratio});
    return ir::make<AdaptedProduct>(operands, epilogue);
  });
}

ir::Graph fuse_for_training(const ir::Graph& graph, Precision precision) {
  return precision >= Precision::fp16 ? fuse_slopes(fuse_kept_gelus(fuse_adapters(graph))) : graph;
}

[[maybe_unused]] const bool has_training_products =
    gpu::vendor_matmul.add(sm90_kernels, multiply_by_shared_matrix) &&
    ops::tuned_outer.add(sm90_kernels, sum_outer_products) &&
    passes::add_pass(sm90_kernels, passes::Slot::after_epilogues, fuse_for_training);

}  // namespace
}  // namespace syclone::nvidia
