// Passes that replace one node at a time with something that means the same.
#include <algorithm>

#include "device/lowerings.hpp"
#include "ir/gradient.hpp"
#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/retype.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/movement/view.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "passes/storage.hpp"

namespace syclone::passes {

namespace {

/// Masks are often expanded first, and converted afterwards.
Value postpone_expansion(const Site& site) {
  std::vector<Value> operands = site.operands();
  const auto is_number = [](Value value) { return product(value.shape()) == 1; };
  const auto expanded = std::ranges::find_if_not(operands, is_number);
  if (expanded == operands.end() || !ops::is_expansion(expanded->node()) ||
      !std::all_of(expanded + 1, operands.end(), is_number))
    return {};
  const Value shape = expanded->input(1);
  *expanded = expanded->input(0);
  return ops::expand(shape.graph().add(site.node().op, operands), shape);
}

/// Models keep a factor that their configuration has set to one.
Value skip_unit_factor(const Site& site, Fn fn) {
  if ((fn != Fn::mul && fn != Fn::div) || site.operands()[1].scalar() != 1) return {};
  const Value x = site.operands()[0];
  return x.rank() == site.node().type.rank() ? x : Value();
}

/// PyTorch's attention flattens the keys' batch axes just to swap their last two.
Value skip_reshapes(const Site& site) {
  const Value swapped = site.operands().front();
  const auto* transpose = swapped.as<ops::Transpose>();
  if (transpose == nullptr || swapped.rank() < 2 || !ops::is_reshaping(swapped.input(0).node()))
    return {};
  const auto swap_last = [](auto list) {
    std::swap(list.end()[-1], list.end()[-2]);
    return list;
  };
  const Value flat = swapped.input(0);
  const Value x = flat.input(0);
  const bool only_swaps =
      x.rank() >= 2 && transpose->permutation == swap_last(all_axes(flat.rank())) &&
      std::equal(x.shape().end() - 2, x.shape().end(), flat.shape().end() - 2) &&
      site.node().type.shape == swap_last(x.shape());
  return only_swaps ? ops::transpose(x, swap_last(all_axes(x.rank()))) : Value();
}

/// Tools flatten a product's rows to write it as Gemm, which would hide it from the ops around it.
Value skip_flattening(const Site& site) {
  const Value sum = site.operands().front();
  const bool has_bias = ops::is(sum, Fn::add) && sum.input(1).rank() == 1;
  const Value product = has_bias ? sum.input(0) : sum;
  if (product.as<ops::MatMul>() == nullptr || product.rank() != 2 || product.inputs().size() != 2 ||
      site.uses(sum) != 1 || site.uses(product) != 1 || !ops::is_reshaping(product.input(0).node()))
    return {};
  const Value x = product.input(0).input(0);
  ir::Dims shape = x.shape();
  if (x.rank() <= 2 || shape.back() != product.input(0).shape().back()) return {};
  shape.back() = product.shape().back();
  if (shape != site.node().type.shape || sum.shape() != product.shape()) return {};
  const Value whole = x.graph().add(product.node().op, {x, product.input(1)});
  return has_bias ? x.graph().add(sum.node().op, {whole, sum.input(1)}) : whole;
}

/// The gradient of a split is a sum of its parts between zeros.
Value join_split_gradients(const Site& site) {
  constexpr std::size_t max_terms = 64;
  ir::Values terms = site.operands();
  while (ops::is(terms.front(), Fn::add) && terms.size() < max_terms) {
    terms.push_back(terms.front().input(1));
    terms.front() = terms.front().input(0);
  }
  return ops::join_unslices(terms);
}

/// Rows are looked up in a table of halves, and not in a copy that has been widened.
Value look_up_before_widening(const Site& site) {
  ir::Values operands = site.operands();
  if (!site.node().op->only_moves() || site.node().as<ops::ViewOp>() != nullptr ||
      site.node().is_fixed() || !operands[0].node().is_fixed())
    return {};
  const auto* transpose = operands[0].as<ops::Transpose>();
  const Value wide = transpose != nullptr ? operands[0].input(0) : operands[0];
  if (!ops::is(wide, Fn::identity) || !is_half(wide.input(0).dtype()) ||
      wide.dtype() != DType::float32)
    return {};
  operands[0] =
      transpose != nullptr ? ops::transpose(wide.input(0), transpose->permutation) : wide.input(0);
  return ops::cast(wide.graph().add(site.node().op, operands), DType::float32);
}

}  // namespace

ir::Graph expand_fused_ops(const ir::Graph& graph, const Target& target, Precision precision) {
  const DType factor_type = Storage(target, precision).factor_type(DType::float32);
  bool has_expanded = false;
  const auto expand = [&](const Site& site) {
    const auto* fused = site.node().as<ir::FusedOp>();
    if (fused == nullptr) return Value();
    ir::Operands types;
    for (const Value operand : site.operands()) types.push_back(operand.type());
    const Fit fit{target, site.node().type.dtype, factor_type, types};
    if (has_tuned_lowering(*fused, fit)) return Value();
    has_expanded = true;
    return fused->expand(site.operands());
  };
  ir::Graph expanded = rewrite(graph, expand);
  // A definition may hold fused ops itself.
  while (std::exchange(has_expanded, false)) expanded = rewrite(expanded, expand);
  return expanded;
}

ir::Graph simplify_views(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) -> Value {
    if (site.node().as<ir::Conform>() != nullptr) {
      const Value x = site.operands().front();
      return site.keep().shape() == x.shape() ? x : Value();
    }
    if (const Value simpler = site.node().op->simplified(site.operands())) return simpler;
    if (ops::is_reshaping(site.node())) {
      const Value swapped = skip_reshapes(site);
      return swapped ? swapped : skip_flattening(site);
    }
    const auto* op = site.node().as<ops::Elementwise>();
    if (op == nullptr) return look_up_before_widening(site);
    const Value x = op->fn == Fn::add ? join_split_gradients(site) : skip_unit_factor(site, op->fn);
    return x ? x : postpone_expansion(site);
  });
}

ir::Graph fold_constants(const ir::Graph& graph, const Evaluator& evaluate) {
  bool has_expanded = false;
  const auto fold = [&](const Site& site) {
    Value value = site.keep();
    // Not every fused op has a kernel, and constants need no gradient rule.
    if (const auto* fused = value.as<ir::FusedOp>();
        fused != nullptr && value.node().stage == ir::Stage::constant) {
      has_expanded = true;
      return fused->expand(site.operands());
    }
    // A definition may hold fused ops itself, so what follows one waits for the next round.
    if (has_expanded) return value;
    // A constant has its own type, and so would round what is only retyped.
    const bool folds = value.node().stage == ir::Stage::constant &&
                       value.as<ir::Leaf>() == nullptr && value.as<ops::Retype>() == nullptr &&
                       value.type().items.empty() && all_constant(value.shape()) &&
                       product(value.shape()).value() <= ir::max_tracked_elements;
    return folds ? value.graph().constant(evaluate(value)) : value;
  };
  ir::Graph folded = rewrite(graph, fold);
  while (std::exchange(has_expanded, false)) folded = rewrite(folded, fold);
  return folded;
}

}  // namespace syclone::passes
