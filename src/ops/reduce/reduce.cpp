#include "ops/reduce/reduce.hpp"

#include <algorithm>

#include "ir/registry.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/retype.hpp"
#include "ops/movement/padding.hpp"
#include "ops/movement/view.hpp"
#include "ops/reduce/reduction.hpp"
#include "ops/reduce/statistics.hpp"

namespace syclone::ops {
namespace {

using ir::Call;

/// Of the true elements, leaves the first along `axes` in row-major order.
Value keep_first(Value mask, const Axes& axes) {
  Value places = mask.graph().scalar(0, DType::int64);
  for (const std::int64_t axis : axes)
    places = places * as_scalar(extent(mask, axis)) + positions_along(mask, axis);
  const Value candidates = select(mask, places, like(places, max_elements));
  return equal(places, reduce(Fn::minimum, candidates, axes));
}

/// With a second operand of the same shape, it folds their products.
struct Reduce final : ir::Op {
  Reduce(Fn fn, bool mean, Axes axes, bool first_wins = false)
      : fn(fn), mean(mean), axes(std::move(axes)), first_wins(first_wins) {
    std::ranges::sort(this->axes);
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    ir::Type type{operands[0].dtype, operands[0].shape};
    for (const std::int64_t axis : axes) type.shape[axis] = 1;
    return type;
  }

  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    return std::make_shared<Reduce>(fn, mean, permute(inverse_permutation(permutation), axes),
                                    first_wins);
  }

  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    const Value x = padding.operand(0);
    const auto is_padded = [&](std::int64_t axis) { return padding.varies(x.shape()[axis]); };
    if (std::ranges::none_of(axes, is_padded)) return padding.as_it_is();
    if (fn != Fn::add || mean || padding.as_it_is().inputs().size() > 1) return {};
    return reduce(fn, fill_padding(padding, x, axes, 0), axes);
  }

  View lower(Lowering& lowering) const override {
    return launch_reduction(
        lowering.emitter(), {fn, mean}, lowering.input(0), axes, lowering.type().dtype,
        lowering.storage(),
        lowering.operands().size() > 1 ? std::optional(lowering.input(1)) : std::nullopt);
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value x = p.operand(0);
    if (p.wanted.size() > 1) return {p.seed() * p.operand(1), p.seed() * x};
    if (fn == Fn::add) {
      const Value share =
          mean ? retype(widen(p.seed()) / count_along(widen(x), axes), x.dtype()) : p.seed();
      return {expand(share, shape_of(x))};
    }
    if (first_wins) {
      const Value is_extreme = either(equal(x, p.result), apply(Fn::not_equal, {x, x}));
      return {keep_if(keep_first(is_extreme, axes), p.seed())};
    }
    if (fn != Fn::mul) {
      // A NaN ties with nothing, and so makes NaN of all gradients.
      const Value ties = cast(equal(x, p.result), x.dtype());
      return {ties * (p.seed() / reduce(Fn::add, ties, axes))};
    }
    // The product of all others, which a division would not give beside a zero.
    Value others = p.seed();
    for (Value rest = x; const std::int64_t axis : axes) {
      others = others * cumulate(fn, rest, axis, true) *
               flip(cumulate(fn, flip(rest, axis), axis, true), axis);
      rest = reduce(fn, rest, {axis});
    }
    return {others};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    Values operands{batch.stacked(0)};
    if (batch.batches.size() > 1) operands.push_back(batch.stacked(1));
    return ir::make<Reduce>(operands, fn, mean, ir::past_batch(axes), first_wins);
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const Values in = result.inputs();
    const char* name = mean                ? "ReduceMean"
                       : fn == Fn::add     ? "ReduceSum"
                       : fn == Fn::mul     ? "ReduceProd"
                       : fn == Fn::maximum ? "ReduceMax"
                                           : "ReduceMin";
    return ir::standard(name,
                        {in.size() > 1 ? in[0] * in[1] : in[0], result.graph().integers(axes)},
                        result.type());
  }

  Fn fn;
  bool mean;
  Axes axes;
  bool first_wins;  ///< Equal extremes do not share the gradient, as in pooling.
};

/// Sums along the axes that have an extent of one in its second operand, a shape of the same rank.
struct SumTo final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[1].integers()};
  }
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::data : ir::Role::integers;
  }

  View lower(Lowering& lowering) const override {
    const View x = lowering.input(0);
    Axes axes = all_axes(x.layout.rank());
    std::erase_if(axes,
                  [&](std::int64_t axis) { return lowering.shape()[axis] == x.shape()[axis]; });
    return axes.empty() ? x
                        : launch_reduction(lowering.emitter(), {}, x, axes, lowering.type().dtype,
                                           lowering.storage());
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {expand(p.seed(), shape_of(p.operand(0)))};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return ir::make<SumTo>({batch.batches[0], batch.shape()});
  }

  /// An axis that may be summed is split into one that stays and one that is summed.
  [[nodiscard]] Value decompose(Value result) const override {
    Value x = result.input(0);
    for (const std::int64_t axis : all_axes(x.rank())) {
      if (x.shape()[axis] == result.shape()[axis]) continue;
      const Value kept = narrow(result.input(1), 0, axis, axis + 1);
      const Value summed = select(equal(kept, like(kept, 1)), extent(x, axis), like(kept, 1));
      x = sum(split_axis(x, axis, {kept, summed}), {axis + 1});
    }
    return x;
  }
};

Value fold_axes(Fn fn, bool mean, Value x, const Axes& axes) {
  return axes.empty() ? x : ir::make<Reduce>({x}, fn, mean, normalize_axes(axes, x.rank()));
}

auto reduction(Fn fn, bool mean = false) {
  return [=](const Call& call) {
    Axes axes = call.fixed_list("axes", 1);
    if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = all_axes(call[0].rank());
    const Value result = fold_axes(fn, mean, call[0], axes);
    return call.flag("keepdims", true) ? result : squeeze(result, axes);
  };
}

/// The sum of a function of the elements, with another function applied to it, in float32 or wider.
auto sum_of(Value (*before)(Value), Value (*after)(Value) = nullptr) {
  return [=](const Call& call) {
    const Value x = call[0];
    Call inner = call;
    inner.inputs[0] = before(is_half(x.dtype()) ? widen(x) : x);
    const Value sum = reduction(Fn::add)(inner);
    if (after == nullptr) return retype(sum, x.dtype());
    return retype(after(is_float(sum.dtype()) ? sum : cast(sum, DType::float64)), x.dtype());
  };
}

/// Shifted by the largest element, so that no power overflows.
Value define_log_sum_exp(const Call& call) {
  Call inner = call;
  inner.attributes["keepdims"] = std::int64_t{1};
  const Value x = inner.inputs[0] =
      cast(call[0], is_float(call[0].dtype()) ? wide_type(call[0].dtype()) : DType::float64);
  const Value top = invoke("syclone.StopGradient", {reduction(Fn::maximum)(inner)});
  const Value shift =
      select(less(apply(Fn::abs, {top}), like(x, std::numeric_limits<double>::infinity())), top,
             like(x, 0));
  inner.inputs[0] = apply(Fn::exp, {x - shift});
  const Value result = cast(apply(Fn::log, {reduction(Fn::add)(inner)}) + shift, call[0].dtype());
  return reshape(result, shape_of(reduction(Fn::add)(call)));
}

Value define_global_max_pool(const Call& call) {
  const Axes axes = spatial_axes(call[0]);
  return axes.empty() ? call[0] : ir::make<Reduce>({call[0]}, Fn::maximum, false, axes, true);
}

Value square(Value x) { return x * x; }

[[maybe_unused]] const bool has_reduce_operators = ir::register_operators({
    {"GlobalAveragePool", [](const Call& call) { return mean(call[0], spatial_axes(call[0])); }},
    {"GlobalMaxPool", define_global_max_pool},
    {"ReduceL1", sum_of([](Value x) { return apply(Fn::abs, {x}); })},
    {"ReduceL2", sum_of(square, [](Value sum) { return norm_from_powers(sum, 2); })},
    {"ReduceLogSum",
     sum_of([](Value x) { return x; }, [](Value sum) { return apply(Fn::log, {sum}); })},
    {"ReduceLogSumExp", define_log_sum_exp},
    {"ReduceMax", reduction(Fn::maximum)},
    {"ReduceMean", reduction(Fn::add, true)},
    {"ReduceMin", reduction(Fn::minimum)},
    {"ReduceProd", reduction(Fn::mul)},
    {"ReduceSum", reduction(Fn::add)},
    {"ReduceSumSquare", sum_of(square)},
});

}  // namespace

Value reduce(Fn fn, Value x, const Axes& axes) { return fold_axes(fn, false, x, axes); }

Value mean(Value x, const Axes& axes) { return fold_axes(Fn::add, true, x, axes); }

Value sum_like(Value x, Value model, Value factors) {
  if (factors && factors.shape() != x.shape()) return sum_like(x * factors, model);
  const Value raised = raise_rank(model, x.rank());
  Axes axes;
  bool is_known = true;
  for (const std::int64_t axis : all_axes(x.rank())) {
    const ir::Dim& wanted = raised.shape()[axis];
    if (wanted == x.shape()[axis]) continue;
    if (wanted == 1) axes.push_back(axis);
    is_known = is_known && wanted.is_constant();
  }
  if (factors) {
    x = axes.empty() ? x * factors : ir::make<Reduce>({x, factors}, Fn::add, false, axes);
  } else {
    x = reduce(Fn::add, x, axes);
  }
  if (!is_known) x = ir::make<SumTo>({x, shape_of(raised)});
  return x.rank() == model.rank() ? x : squeeze(x, all_axes(x.rank() - model.rank()));
}

bool sums_rows(const ir::Node& node) {
  const auto* op = node.as<Reduce>();
  return op != nullptr && op->fn == Fn::add && !op->mean && node.inputs.size() == 1 &&
         op->axes == all_axes(node.type.rank() - 1);
}

bool is_mean(Value value, const Axes& axes) {
  const auto* op = value.as<Reduce>();
  return op != nullptr && op->mean && op->axes == axes;
}

bool is_sum(const ir::Node& node) {
  const auto* op = node.as<Reduce>();
  return (op != nullptr && op->fn == Fn::add) || node.as<SumTo>() != nullptr;
}

std::optional<Axes> averaged_axes(Value value) {
  const auto* op = value.as<Reduce>();
  return op != nullptr && op->mean ? std::optional(op->axes) : std::nullopt;
}

Axes spatial_axes(Value image) {
  require(image.rank() >= 2, "expected a batch and a channel axis, but the shape is ",
          image.shape());
  Axes axes = all_axes(image.rank());
  axes.erase(axes.begin(), axes.begin() + 2);
  return axes;
}

}  // namespace syclone::ops
