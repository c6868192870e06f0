// Gathers what a decoder does around its products into `ops::Projection`, as a token's time goes
// into launches and passes over memory, and not into arithmetic.
#include <map>
#include <ranges>

#include "device/lowerings.hpp"
#include "ops/build.hpp"
#include "ops/linalg/dequantize_blocks.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/projection.hpp"
#include "ops/nn/rms_norm.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "passes/storage.hpp"

namespace syclone::passes {
namespace {

using ops::Projection;

/// A product with weights, taken apart.
struct OpenProjection {
  /// Also takes a `MatMul` whose epilogue is no more than a projection's.
  static std::optional<OpenProjection> of(Value value) {
    if (value.node().is_fixed()) return std::nullopt;
    if (const auto* op = value.as<Projection>())
      return OpenProjection{*op, op->parts_in(value.inputs())};
    const auto* product = value.as<ops::MatMul>();
    if (product == nullptr) return std::nullopt;
    const ops::EpilogueSpec& epilogue = product->epilogue;
    const Value right = value.input(1);
    if (epilogue.quantization || epilogue.scale != 1 || right.rank() != 2 ||
        !right.node().is_fixed() || !all_constant(right.shape()) || product_of(right) == 0)
      return std::nullopt;
    return OpenProjection{
        {value.dtype(), right.shape()[0].value()},
        {.x = value.input(0),
         .weights = {ops::swap_last(right)},
         .bias = epilogue.has_bias ? value.input(epilogue.first_operand()) : Value(),
         .residual = epilogue.has_residual ? value.inputs().back() : Value()},
        epilogue.activation.kind};
  }

  static std::int64_t product_of(Value x) { return product(x.shape()).value(); }

  [[nodiscard]] std::int64_t columns() const { return parts.weights[0].shape()[0].value(); }
  [[nodiscard]] bool is_bare() const {
    return !op.is_gated() && !parts.residual && !parts.choices && !parts.norm_scale;
  }

  /// Whether both can be one product, with the weights of both.
  [[nodiscard]] bool can_join(const OpenProjection& other) const {
    const auto is_fixed = [](const Projection::Parts& p) {
      return (!p.bias || p.bias.node().is_fixed()) &&
             std::ranges::all_of(p.weights, [](Value x) { return x.node().is_fixed(); });
    };
    return is_bare() && other.is_bare() && parts.x == other.parts.x &&
           op.format == other.op.format && op.depth == other.op.depth &&
           op.allows_int8 == other.op.allows_int8 && bool(parts.bias) == bool(other.parts.bias) &&
           is_fixed(parts) && is_fixed(other.parts) &&
           std::ranges::equal(parts.weights, other.parts.weights, {}, &Value::dtype,
                              &Value::dtype) &&
           (columns() + other.columns()) * op.depth <= max_elements;
  }

  /// Takes in the other's weights, by `combine(own, other's)`.
  template <class Combine>
  void join(const OpenProjection& other, const Combine& combine) {
    for (std::size_t index = 0; index < parts.weights.size(); ++index)
      parts.weights[index] = combine(parts.weights[index], other.parts.weights[index]);
    if (parts.bias) parts.bias = combine(parts.bias, other.parts.bias);
  }

  Projection op;
  Projection::Parts parts;
  Activation::Kind activation = Activation::Kind::none;  ///< Of a `MatMul`.
};

/// Makes a projection's node, or gives null if the target has no kernel for it.
class Closer {
 public:
  Closer(const Target& target, Precision precision)
      : target_(target), factor_type_(Storage(target, precision).factor_type(DType::float32)) {}

  Value operator()(const OpenProjection& open, Value product) const {
    if (open.activation != Activation::Kind::none) return {};
    product.graph().set_origin(product.node().origin);
    const Value result = open.op.of(open.parts);
    ir::Operands types;
    for (const Value operand : result.inputs()) types.push_back(operand.type());
    return has_tuned_lowering(*result.node().op, {target_, result.dtype(), factor_type_, types})
               ? result
               : Value();
  }

 private:
  const Target& target_;
  DType factor_type_;
};

/// The product under an activation that is used once, or nothing.
std::optional<OpenProjection> open_activated(const Site& site, Value y) {
  using Kind = Activation::Kind;
  if (site.uses(y) != 1) return std::nullopt;
  if (y.as<ops::MatMul>() != nullptr) return OpenProjection::of(y);
  Value x;
  Kind kind = Kind::silu;
  if (ops::is(y, Fn::gelu) || ops::is(y, Fn::gelu_tanh)) {
    kind = ops::is(y, Fn::gelu) ? Kind::gelu : Kind::gelu_tanh;
    if (site.uses(y.input(0)) == 1) x = y.input(0);
  } else if (ops::is(y, Fn::mul)) {
    for (const std::size_t side : {0, 1}) {
      const Value sigmoid = y.input(1 - side);
      if (ops::is(sigmoid, Fn::sigmoid) && sigmoid.input(0) == y.input(side) &&
          site.uses(sigmoid) == 1 && site.uses(y.input(side)) == 2)
        x = y.input(side);
    }
  }
  auto open = x && x.as<Projection>() != nullptr ? OpenProjection::of(x) : std::nullopt;
  if (open) open->activation = kind;
  return open;
}

Value fuse_gate(const Site& site, Value activated, Value linear, const Closer& close) {
  auto gate = open_activated(site, activated);
  const auto other = site.uses(linear) == 1 ? OpenProjection::of(linear) : std::nullopt;
  if (!gate || !other || gate->activation < Activation::Kind::gelu ||
      other->activation != Activation::Kind::none || !gate->can_join(*other) ||
      gate->columns() != other->columns() || gate->columns() % Projection::gate_group != 0)
    return {};
  gate->op.gate = std::exchange(gate->activation, Activation::Kind::none);
  gate->join(*other, [](Value a, Value b) {
    const auto grouped = [](Value x) {
      return ops::split_axis(x, 0, {-1, Projection::gate_group});
    };
    return ops::merge(ops::stack({grouped(a), grouped(b)}, 1), 0, 3);
  });
  return close(*gate, linear);
}

/// A bias or a residual, into a projection or a norm.
Value fuse_sum(const Site& site, Value y, Value term, const Closer& close) {
  if (site.uses(y) != 1 || y.node().is_fixed()) return {};
  const bool is_residual = term.shape() == y.shape();
  if (y.as<ops::RmsNorm>() != nullptr && y.inputs().size() == 2 && is_residual)
    return y.graph().add(y.node().op, {y.input(0), y.input(1), term});
  auto open = y.as<Projection>() != nullptr ? OpenProjection::of(y) : std::nullopt;
  if (!open || open->parts.residual) return {};
  if (open->is_bare() && !open->parts.bias && term.shape() == ir::Dims{y.shape().back()}) {
    open->parts.bias = term;
  } else if (is_residual) {
    open->parts.residual = term;
  } else {
    return {};
  }
  return close(*open, y);
}

/// A norm reads and writes floats of any type itself.
Value fuse_casts(const Site& site) {
  const ir::Values& operands = site.operands();
  if (site.node().as<ops::RmsNorm>() != nullptr && ops::is(operands[0], Fn::identity) &&
      operands[0].dtype() == DType::float32 && is_half(operands[0].input(0).dtype())) {
    ir::Values narrow = operands;
    narrow[0] = operands[0].input(0);
    return narrow[0].graph().add(site.node().op, narrow);
  }
  const auto* cast = site.node().as<ops::Elementwise>();
  if (cast == nullptr || cast->fn != Fn::identity || !is_half(cast->result)) return {};
  const auto* norm = operands[0].as<ops::RmsNorm>();
  if (norm == nullptr || norm->dtype != DType::float32 || site.uses(operands[0]) != 1 ||
      operands[0].inputs().size() != 2)
    return {};
  return ir::make<ops::RmsNorm>(operands[0].inputs(), norm->epsilon, cast->result);
}

ir::Graph fuse_followers(const ir::Graph& graph, const Closer& close) {
  return rewrite(graph, [&](const Site& site) -> Value {
    const auto* op = site.node().as<ops::Elementwise>();
    if (op == nullptr || (op->fn != Fn::mul && op->fn != Fn::add)) return fuse_casts(site);
    for (const std::size_t side : {1, 0}) {
      const auto fuse = op->fn == Fn::mul ? fuse_gate : fuse_sum;
      if (const Value fused = fuse(site, site.operands()[side], site.operands()[1 - side], close))
        return fused;
    }
    return {};
  });
}

/// Makes one of the quantised projections that share their input, such as attention's three.
ir::Graph merge_siblings(const ir::Graph& graph, const Closer& close) {
  constexpr std::size_t most = 4;
  std::map<ir::NodeId, std::vector<ir::NodeId>> families;
  const std::vector<int> uses = graph.use_counts();
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    const auto is_fixed = [&](ir::NodeId input) { return graph[input].is_fixed(); };
    if (uses[id] > 0 && node.as<Projection>() != nullptr && !node.is_fixed() &&
        std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed))
      families[node.inputs[0]].push_back(id);
  }
  std::map<ir::NodeId, Value> parts;
  return rewrite(graph, [&](const Site& site) -> Value {
    if (site.node().as<Projection>() == nullptr) return {};
    const std::vector<ir::NodeId>& family = families[site.node().inputs[0]];
    if (family.size() < 2 || family.size() > most || site.id() != family.front())
      return parts[site.id()];
    const auto open = [&](ir::NodeId id) {
      ir::Values operands;
      for (const ir::NodeId input : graph[id].inputs) operands.push_back(site.image(input));
      return OpenProjection{*graph[id].as<Projection>(),
                            graph[id].as<Projection>()->parts_in(operands)};
    };
    OpenProjection whole = open(site.id());
    std::vector<std::int64_t> bounds{0, whole.columns()};
    for (const ir::NodeId id : std::span(family).subspan(1)) {
      // Parts that begin at multiples of eight columns stay aligned.
      if (!whole.can_join(open(id)) || whole.columns() % 8 != 0) return {};
      whole.join(open(id), [](Value a, Value b) { return ops::join({a, b}, 0); });
      bounds.push_back(whole.columns());
    }
    const Value merged = close(whole, site.keep());
    for (std::size_t index = 0; merged && index < family.size(); ++index)
      parts[family[index]] = ops::narrow(merged, -1, bounds[index], bounds[index + 1]);
    return parts[site.id()];
  });
}

ir::Graph fuse_norms(const ir::Graph& graph, const Closer& close) {
  return rewrite(graph, [&](const Site& site) -> Value {
    if (site.operands().empty()) return {};
    const Value x = site.operands()[0];
    const auto* norm = x.as<ops::RmsNorm>();
    if (norm == nullptr || site.uses(x) != 1 || x.inputs().size() != 2) return {};
    const Value product = site.keep();
    auto open = OpenProjection::of(product);
    if (!open) return product;
    open->op.epsilon = norm->epsilon;
    open->parts.x = x.input(0);
    open->parts.norm_scale = x.input(1);
    const Value fused = close(*open, product);
    return fused ? fused : product;
  });
}

}  // namespace

ir::Graph recognise_block_products(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) -> Value {
    const auto* product = site.node().as<ops::MatMul>();
    if (product == nullptr || site.node().is_fixed() || site.operands().size() != 2) return {};
    const Value x = site.operands()[0];
    Value weights = site.operands()[1];
    const auto* transpose = weights.as<ops::Transpose>();
    if (transpose != nullptr) weights = weights.input(0);
    const auto* blocks = weights.as<ops::DequantizeBlocks>();
    if (blocks == nullptr || x.dtype() != weights.dtype() ||
        blocks->axis != (transpose != nullptr ? transpose->permutation[0] : 0))
      return {};
    Projection op(x.dtype(), weights.shape()[blocks->axis].value());
    auto [format, parts] = blocks->packed(weights.inputs());
    op.format = format;
    const Value y = op.of({x, std::move(parts)});
    return product->epilogue.scale == 1 ? y : y * product->epilogue.scale;
  });
}

ir::Graph fuse_projections(const ir::Graph& graph, const Target& target, Precision precision) {
  const auto is_of_decoder = [&](ir::NodeId id) {
    return graph[id].as<Projection>() != nullptr || graph[id].as<ops::RmsNorm>() != nullptr;
  };
  if (std::ranges::none_of(std::views::iota(0, graph.size()), is_of_decoder)) return graph;
  const Closer close(target, precision);
  return fuse_norms(merge_siblings(fuse_followers(graph, close), close), close);
}

}  // namespace syclone::passes
