// Finds attention where a model has it in decomposed form.
#include "ops/attention/attention.hpp"
#include "device/lowerings.hpp"
#include "ops/build.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/nn/normalize.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"
#include "passes/storage.hpp"

namespace syclone::passes {
namespace {

using ops::is;

/// What lies between the product of q and k and a softmax.
struct Scores {
  Value product;
  Scoring scoring{};
  Value bias{};
  Value mask{};

  /// The shape in which the bias and the mask apply. Models split the batch to mask each window.
  ir::Dims shape = product.shape();
  bool is_reshaped = false;
};

bool has_same_matrices(const ir::Dims& a, const ir::Dims& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

/// Whether `x` broadcasts against `to` as it does against `from`.
bool stays_aligned(Value x, const ir::Dims& from, const ir::Dims& to) {
  if (!x) return true;
  const std::int64_t rank =
      x.shape().end() - std::ranges::find_if(x.shape(), [](const auto& size) { return size != 1; });
  return x.rank() <= std::ssize(to) && rank <= std::ssize(from) &&
         std::equal(from.end() - rank, from.end(), to.end() - rank);
}

/// Whether q and k have the product's whole batch, and so can be reshaped like it.
bool has_whole_factors(Value product) {
  return std::ranges::all_of(product.inputs(), [&](Value x) {
    return x.rank() == product.rank() &&
           std::equal(x.shape().begin(), x.shape().end() - 2, product.shape().begin());
  });
}

/// The matrices of `x`, with the batch axes of `shape`.
Value with_batch(Value x, ir::Dims shape) {
  std::copy(x.shape().end() - 2, x.shape().end(), shape.end() - 2);
  return ops::reshape_exactly(x, shape);
}

/// Reads `value` as a product that is scaled, and then has a bias and a mask in either order.
std::optional<Scores> read_scores(const Site& site, Value value, int depth = 0) {
  constexpr int max_depth = 7;
  if (site.uses(value) != 1 || depth > max_depth) return std::nullopt;
  if (const auto* product = value.as<ops::MatMul>())
    return Scores{value, {product->epilogue.scale}};
  if (ops::is_reshaping(value.node())) {
    const ir::Dims& from = value.input(0).shape();
    auto scores = read_scores(site, value.input(0), depth + 1);
    if (!scores || !has_same_matrices(from, value.shape()) || !has_whole_factors(scores->product) ||
        product(from) != product(scores->product.shape()) || !ops::can_reshape_to(value.shape()))
      return std::nullopt;
    // Where that fails, the scores keep the shape that they had, and can take nothing more.
    if (stays_aligned(scores->bias, scores->shape, value.shape()) &&
        stays_aligned(scores->mask, scores->shape, value.shape()))
      scores->shape = value.shape();
    scores->is_reshaped = true;
    return scores;
  }
  const bool selects = is(value, Fn::select);
  const bool divides = is(value, Fn::div);
  if (!selects && !divides && !is(value, Fn::mul) && !is(value, Fn::add)) return std::nullopt;

  for (std::size_t side = 0; side < (divides ? 1 : 2); ++side) {
    const std::size_t first = selects ? 1 : 0;
    auto scores = read_scores(site, value.input(first + side), depth + 1);
    if (!scores || (scores->is_reshaped && scores->shape != value.shape())) continue;
    const Value other = value.input(first + 1 - side);
    const auto number = other.scalar();
    if (is(value, Fn::add)) {
      // The sum of two biases is no larger than the scores, and often the same in every run.
      const bool joins = scores->bias && !scores->mask && other.dtype() == DType::float32;
      if (scores->bias && !joins) continue;
      scores->bias = joins ? scores->bias + other : other;
      scores->scoring.fills_first = static_cast<bool>(scores->mask);
    } else if (!number || other.rank() > scores->product.rank() || scores->mask ||
               (!selects && scores->bias)) {
      continue;
    } else if (selects) {
      const Value condition = value.input(0);
      scores->mask = side == 0 ? condition : ops::equal(condition, ops::like(condition, 0));
      scores->scoring.filler = static_cast<float>(*number);
    } else {
      scores->scoring.scale *= static_cast<float>(divides ? 1 / *number : *number);
    }
    return scores;
  }
  return std::nullopt;
}

/// The p of `where(isnan(p), 0, p)`, with which PyTorch handles queries that see no key. Else null.
Value guarded_weights(const Site& site, Value value) {
  if (!is(value, Fn::select) || value.input(1).scalar() != 0 || site.uses(value) != 1) return {};
  const Value test = value.input(0);
  const Value weights = value.input(2);
  const bool is_guard = is(test, Fn::not_equal) && test.inputs() == std::vector{weights, weights} &&
                        site.uses(test) == 1 && value.rank() == weights.rank();
  return is_guard ? weights : Value();
}

/// The x of [batch, head, 1, token, size] that is repeated for each of the heads that share it, and
/// then has those two axes merged. Else null.
Value unrepeated(Value merged) {
  if (merged.rank() != 4 || !ops::is_reshaping(merged.node())) return {};
  const Value repeated = merged.input(0);
  if (repeated.rank() != 5 || !ops::is_expansion(repeated.node())) return {};
  const ir::Dims& shape = repeated.shape();
  const bool fits =
      repeated.input(0).shape() == ir::Dims{shape[0], shape[1], 1, shape[3], shape[4]} &&
      merged.shape() == ir::Dims{shape[0], shape[1] * shape[2], shape[3], shape[4]};
  return fits ? repeated.input(0) : Value();
}

/// PyTorch scales both q and k by a root, and its newer exporter makes that a weight. This leaves
/// one pass over k in the place of one over each.
void join_scales(const Site& site, Value& q, Value& k) {
  const auto is_scaled = [&](Value x) {
    return is(x, Fn::mul) && site.uses(x) == 1 && x.dtype() == DType::float32 &&
           x.input(1).node().is_fixed() && product(x.input(1).shape()) == 1 &&
           x.input(0).rank() == x.rank();
  };
  if (!is_scaled(q) || !is_scaled(k)) return;
  k = k.input(0) * (k.input(1) * ops::as_scalar(q.input(1)));
  q = q.input(0);
}

/// Has grouped heads read their keys and values where they lie. Gives the node, or null.
Value attend_grouped(const ops::Attention& op, ir::Values operands) {
  const auto* turn = operands[1].as<ops::Transpose>();
  if (turn == nullptr || turn->permutation != Axes{0, 1, 3, 2} || operands[0].rank() != 4)
    return {};
  const Value k = unrepeated(operands[1].input(0));
  const Value v = unrepeated(operands[2]);
  const ir::Dim heads = operands[0].shape()[1];
  if (!k || !v || k.shape()[1] != v.shape()[1] || heads != operands[1].shape()[1] ||
      heads != operands[2].shape()[1])
    return {};
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (index == 1 || index == 2) continue;
    if (operands[index].rank() > 4) return {};
    const Value x = ops::raise_rank(operands[index], 4);
    if (x.shape()[1] != 1 && x.shape()[1] != heads) return {};
    const Value groups = ops::extent(k, 1);
    operands[index] = x.shape()[1] == 1
                          ? ops::unsqueeze(x, {2})
                          : ops::split_axis(x, 1, {groups, ops::extent(x, 1) / groups});
  }
  operands[1] = ops::swap_last(k);
  operands[2] = v;
  return ops::merge(ir::make<ops::Attention>(operands, op), 1, 3);
}

}  // namespace

ir::Graph recognise_attention(const ir::Graph& graph, const Target& target, Precision precision) {
  // A kernel for 16-bit factors rounds differently from a 16-bit model's own steps, so it is the
  // session's precision that must allow it, and not the model's type.
  const DType factor_type = Storage(target, precision).factor_type(DType::float32);
  return rewrite(graph, [&](const Site& site) -> Value {
    const auto* product = site.node().as<ops::MatMul>();
    if (product == nullptr || product->epilogue.scale != 1) return {};
    const Value guarded = guarded_weights(site, site.operands()[0]);
    const Value weights = guarded ? guarded : site.operands()[0];
    const Value v = site.operands()[1];
    const auto* softmax = weights.as<ops::Normalize>();
    if (softmax == nullptr || softmax->kind != ops::Normalize::Kind::softmax ||
        site.uses(weights) != (guarded ? 3 : 1))
      return {};
    auto scores = read_scores(site, weights.input(0));
    if (!scores) return {};

    if (guarded) scores->scoring.zeroes = Scoring::Zeroes::nan_rows;
    std::vector<Value> operands{scores->product.input(0), scores->product.input(1), v};
    join_scales(site, operands[0], operands[1]);
    if (scores->is_reshaped) {
      if (v.rank() != weights.rank() || !ops::can_reshape_to(site.node().type.shape) ||
          !ops::can_reshape_to(operands[0].shape()) ||
          !std::equal(v.shape().begin(), v.shape().end() - 2, weights.shape().begin()))
        return {};
      for (Value& operand : operands) operand = with_batch(operand, scores->shape);
    }
    if (scores->bias) operands.push_back(scores->bias);
    if (scores->mask) operands.push_back(scores->mask);
    const ops::Attention attention(scores->scoring, static_cast<bool>(scores->bias),
                                   static_cast<bool>(scores->mask));
    ir::Operands types;
    for (const Value operand : operands) types.push_back(operand.type());
    if (!has_tuned_lowering(attention, {target, v.dtype(), factor_type, types})) return {};
    const Value grouped = attend_grouped(attention, operands);
    const Value y = grouped ? grouped : ir::make<ops::Attention>(operands, attention);
    return scores->is_reshaped ? ops::reshape_exactly(y, site.node().type.shape) : y;
  });
}

}  // namespace syclone::passes
