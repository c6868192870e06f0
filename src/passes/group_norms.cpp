// Finds the group and instance norms that follow convolutions, and makes them channels-last.
#include <algorithm>
#include <optional>
#include <vector>

#include "device/lowerings.hpp"
#include "ops/build.hpp"
#include "ops/nn/conv.hpp"
#include "ops/nn/group_norm.hpp"
#include "ops/nn/normalize.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

/// Which values have their channels second in the graph, but will lie channels-last.
std::vector<bool> find_images(const ir::Graph& graph) {
  std::vector<bool> follows_conv(graph.size());  // And has its channels last.
  std::vector<bool> is_image(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    const auto any_input = [&](const std::vector<bool>& holds) {
      return std::ranges::any_of(node.inputs,
                                 [&](ir::NodeId input) -> bool { return holds[input]; });
    };
    if (node.type.rank() < 3) continue;
    const ir::Dims& first = graph[node.inputs.empty() ? id : node.inputs[0]].type.shape;
    if (const auto* transpose = node.as<ops::Transpose>()) {
      is_image[id] = any_input(follows_conv) && transpose->permutation[1] == node.type.rank() - 1;
      follows_conv[id] = any_input(is_image) && transpose->permutation.back() == 1;
    } else if (ops::is_reshaping(node)) {
      is_image[id] = is_image[node.inputs[0]] && first[0] == node.type.shape[0] &&
                     first[1] == node.type.shape[1];
    } else {
      follows_conv[id] = node.as<ops::Conv>() != nullptr || any_input(follows_conv);
      is_image[id] = node.op->factors() == 0 && any_input(is_image);
    }
  }
  return is_image;
}

bool is_filled(Value x, double number) {
  return ops::is_expansion(x.node()) && x.input(0).scalar() == number;
}

/// The epsilon of a node that only standardises all axes but the first two.
std::optional<float> read_instance_norm(const Site& site) {
  const std::int64_t rank = site.node().type.rank();
  if (const auto* op = site.node().as<ops::Standardize>();
      op != nullptr && rank > 2 && std::ssize(op->axes) == rank - 2 && op->axes.front() == 2)
    return op->epsilon;
  const auto* op = site.node().as<ops::Normalize>();
  if (op == nullptr || op->kind != ops::Normalize::Kind::layer_norm || rank != 3 ||
      !is_filled(site.operands()[1], 1) || !is_filled(site.operands()[2], 0))
    return std::nullopt;
  return op->epsilon;
}

/// A norm's result with its channels second, or with its groups there.
Value present(Value norm, const ir::Dims& shape) {
  return ops::reshape_exactly(ops::move_axis(norm, -1, 1), shape);
}

/// The norm that `present` gave this for. Else null.
Value presented(Value value) {
  const Value turned = ops::is_reshaping(value.node()) ? value.input(0) : value;
  const auto* transpose = turned.as<ops::Transpose>();
  if (transpose == nullptr || turned.input(0).as<ops::GroupNorm>() == nullptr) return {};
  const Value norm = turned.input(0);
  const bool fits =
      ops::move_axis(norm, -1, 1).as<ops::Transpose>()->permutation == transpose->permutation &&
      value.rank() > 2 && value.shape()[0] == norm.shape()[0] && value.shape()[1].is_constant() &&
      value.shape()[1] != 0 && norm.shape().back().value() % value.shape()[1].value() == 0;
  return fits ? norm : Value();
}

Value make_group_norm(const ir::Graph& graph, const Site& site, const std::vector<bool>& is_image,
                      const Target& target) {
  const auto epsilon = read_instance_norm(site);
  const ir::Dims& shape = site.node().type.shape;
  if (!epsilon || site.node().type.dtype != DType::float32 || !ops::can_reshape_to(shape))
    return {};
  ir::NodeId source = site.node().inputs[0];
  while (!is_image[source] && ops::is_reshaping(graph[source])) source = graph[source].inputs[0];
  const Value x = site.image(source);
  if (!is_image[source] || x.shape()[0] != shape[0] ||
      !ir::all_constant({x.shape()[1], shape[1]}) || shape[1] == 0 || x.shape()[1] == 0 ||
      x.shape()[1].value() % shape[1].value() != 0)
    return {};
  const auto row = [&](double number) {
    return ops::filled(x.graph(), number, x.dtype(), {x.shape()[1].value()});
  };
  const Value norm = ir::make<ops::GroupNorm>({ops::move_axis(x, 1, -1), row(1), row(0)},
                                              shape[1].value(), *epsilon, Activation{});
  ir::Operands types;
  for (const Value operand : norm.inputs()) types.push_back(operand.type());
  return has_tuned_lowering(*norm.node().op, {target, x.dtype(), x.dtype(), types})
             ? present(norm, shape)
             : Value();
}

Value reshape_group_norm(const Site& site) {
  const Value y = site.operands()[0];
  const Value norm = site.uses(y) == 1 ? presented(y) : Value();
  if (!norm) return {};
  // A reshape to the image's own sizes cannot tell its result's, if those might be negative.
  const Value image = ops::move_axis(norm, -1, 1);
  if (site.operands().back().type().elements == image.shape()) return image;
  const ir::Dims& shape = site.node().type.shape;
  return ops::can_reshape_to(shape) ? present(norm, shape) : Value();
}

/// Takes a product or a sum with weights for each channel, or each group, into the norm.
Value extend_group_norm(const Site& site, Fn fn) {
  for (const std::size_t side : {0, 1}) {
    const Value y = site.operands()[side];
    const Value weights = site.operands()[1 - side];
    const Value norm = site.uses(y) == 1 ? presented(y) : Value();
    if (!norm || !weights.node().is_fixed() || weights.rank() > y.rank() ||
        !ops::can_reshape_to(y.shape()))
      continue;
    ir::Dims wanted(y.rank(), 1);
    wanted[1] = y.shape()[1];
    if (ops::raise_rank(weights, y.rank()).shape() != wanted) continue;
    const std::int64_t count = wanted[1].value();
    const Value row =
        ops::flatten(ops::expand(ops::reshape_exactly(weights, {count, 1}),
                                 y.graph().integers({count, norm.shape().back().value() / count})));
    y.graph().set_origin(norm.node().origin);
    return present(
        y.graph().add(norm.node().op,
                      {norm.input(0), fn == Fn::mul ? norm.input(1) * row : norm.input(1),
                       ops::apply(fn, {norm.input(2), row})}),
        y.shape());
  }
  return {};
}

}  // namespace

ir::Graph recognise_group_norms(const ir::Graph& graph, const Target& target) {
  const std::vector<bool> is_image = find_images(graph);
  return rewrite(graph, [&](const Site& site) -> Value {
    const ir::Node& node = site.node();
    if (ops::is_reshaping(node)) return reshape_group_norm(site);
    if (const auto* op = node.as<ops::Elementwise>())
      return op->fn == Fn::mul || op->fn == Fn::add ? extend_group_norm(site, op->fn) : Value();
    return make_group_norm(graph, site, is_image, target);
  });
}

}  // namespace syclone::passes
