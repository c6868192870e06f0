// Folds the element-wise work around products into them, and activations into group norms.
#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/product.hpp"
#include "ops/movement/view.hpp"
#include "ops/nn/conv.hpp"
#include "ops/nn/group_norm.hpp"
#include "passes/activations.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

using Kind = Activation::Kind;

/// A product that is so shallow that writing its result takes longer, as a low-rank adapter's is.
bool is_thin_product(Value x) {
  constexpr std::int64_t max_depth = 64;
  if (x.as<ops::MatMul>() == nullptr || x.node().is_fixed() || x.input(1).rank() != 2) return false;
  const ir::Dim& depth = x.input(0).shape().back();
  return depth.is_constant() && depth.value() <= max_depth;
}

/// A product taken apart. Each `absorb` either takes one more op in, or changes nothing.
class OpenProduct {
 public:
  static std::optional<OpenProduct> of(Value value) {
    const auto* op = value.as<ops::Product>();
    if (op == nullptr || !(ops::computes_in_float(value.dtype()) ||
                           (op->epilogue.quantization && value.dtype() == DType::int32)))
      return std::nullopt;
    return OpenProduct(value);
  }

  /// Also looks under reshapes that keep the rows, as when an image becomes tokens.
  static std::optional<OpenProduct> under(const Site& site, Value value) {
    Value inner = value;
    // What a rule has added has no count of users, and one user.
    while (ops::is_reshaping(inner.node()) && site.uses(inner.input(0)) <= 1)
      inner = inner.input(0);
    auto product = of(inner);
    if (!product || inner == value) return product;
    if (inner.rank() == 0 || value.rank() == 0 || inner.shape().back() != value.shape().back() ||
        !ops::can_reshape_to(inner.shape()) || !ops::can_reshape_to(value.shape()))
      return std::nullopt;
    product->shape_ = value.shape();
    return product;
  }

  /// `op(product, other)`; `other` is null for a unary function.
  bool absorb(const ops::Elementwise& op, Value other, const Target& target) {
    if (value_.dtype() == DType::int32)
      return op.fn == Fn::identity && op.result == DType::float32 && absorb_conversion();
    const auto number = other ? other.scalar() : std::nullopt;
    switch (op.fn) {
      case Fn::mul:
        return (number && !epilogue_.quantization && absorb_scale(*number)) ||
               absorb_column_scale(other, target);
      case Fn::div: return number && !epilogue_.quantization && absorb_scale(1 / *number);
      case Fn::add: return absorb_bias(other) || absorb_residual(other);
      default: return false;
    }
  }

  bool absorb(const Activation& activation) {
    const auto both = compose(epilogue_.activation, activation);
    if (!both || value_.dtype() == DType::int32) return false;
    epilogue_.activation = *both;
    return true;
  }

  bool absorb_factor_scales() {
    if (bias_) return false;
    bool absorbed = false;
    for (Value* factor : {&left_, &right_}) {
      const bool divides = ops::is(*factor, Fn::div);
      if (!divides && !ops::is(*factor, Fn::mul)) continue;
      const std::size_t side = divides || factor->input(1).scalar() ? 1 : 0;
      const auto number = factor->input(side).scalar();
      const Value rest = factor->input(1 - side);
      if (number && rest.rank() == factor->rank() &&
          absorb_scale(divides ? 1 / *number : *number)) {
        *factor = rest;
        absorbed = true;
      }
    }
    return absorbed;
  }

  [[nodiscard]] Value close() const {
    std::vector<Value> operands{left_, right_};
    if (epilogue_.quantization) operands.insert(operands.end(), {value_.input(2), value_.input(3)});
    if (scales_) operands.push_back(scales_);
    if (bias_) operands.push_back(bias_);
    if (residual_) operands.push_back(residual_);
    ops::EpilogueSpec epilogue = epilogue_;
    epilogue.has_column_scales = scales_ && !epilogue.quantization;
    epilogue.has_bias = static_cast<bool>(bias_);
    epilogue.has_residual = static_cast<bool>(residual_);
    // Errors are about the product, not the last op that it took in.
    value_.graph().set_origin(value_.node().origin);
    const Value result = value_.graph().add(op().with(epilogue), operands);
    return shape_ ? ops::reshape_exactly(result, *shape_) : result;
  }

 private:
  explicit OpenProduct(Value value)
      : value_(value),
        epilogue_(op().epilogue),
        left_(value.input(0)),
        right_(value.input(1)),
        scales_(epilogue_.has_column_scales || epilogue_.first_operand() > 4
                    ? value.input(epilogue_.first_operand() - 1)
                    : Value()),
        bias_(epilogue_.has_bias ? value.input(epilogue_.first_operand()) : Value()),
        residual_(epilogue_.has_residual ? value.inputs().back() : Value()) {}

  [[nodiscard]] const ops::Product& op() const { return *value_.as<ops::Product>(); }
  [[nodiscard]] bool is_linear() const { return epilogue_.activation.kind == Kind::none; }
  [[nodiscard]] bool has_changing_filter() const {
    return value_.as<ops::Conv>() != nullptr && !right_.node().is_fixed();
  }

  [[nodiscard]] bool has_wide_fixed_bias() const {
    return bias_ && bias_.node().is_fixed() && bias_.dtype() == DType::float32;
  }

  /// `value` as a vector, if it has one element per column of the product. Else null.
  [[nodiscard]] Value per_column(Value value) const {
    const ir::Dims& shape = value.shape();
    const bool fits = !shape.empty() && shape.back() == value_.shape().back() &&
                      std::count(shape.begin(), shape.end() - 1, 1) == value.rank() - 1;
    return fits ? ops::merge(value, 0, value.rank()) : Value();
  }

  bool absorb_scale(double number) {
    const auto scale = static_cast<float>(epilogue_.scale * number);
    if (!is_linear() || (bias_ && !has_wide_fixed_bias()) || residual_ || !std::isnormal(scale))
      return false;
    epilogue_.scale = scale;
    if (bias_) bias_ = bias_ * number;
    return true;
  }

  bool absorb_conversion() {
    epilogue_.quantization.value().result = DType::float32;
    scales_ = ops::expand(value_.graph().scalar(1, DType::float32), ops::shape_of(value_.input(3)));
    return true;
  }

  bool absorb_column_scale(Value other, const Target& target) {
    if (!is_linear() || residual_) return false;
    if (epilogue_.quantization) {
      const Value scale = product(other.shape()) == 1 ? ops::as_scalar(other) : per_column(other);
      if (scale) scales_ = scales_ * scale;
      if (scale && bias_) bias_ = bias_ * scale;
      return static_cast<bool>(scale);
    }
    const bool is_fixed = other.node().is_fixed() && right_.node().is_fixed();
    const bool is_cheap = has_changing_filter() && target.prefers().scales_changing_filters;
    const Value scale = is_fixed || is_cheap ? per_column(other) : Value();
    if (!scale) return false;
    // A changing filter is scaled by the kernels that read it, unless it is a small depthwise one.
    if (is_cheap && op().uses_gemm(right_.shape())) {
      scales_ = scales_ ? scales_ * scale : scale;
    } else {
      Axes others = all_axes(right_.rank());
      others.erase(others.begin() + op().column_axis(right_.rank()));
      right_ = right_ * ops::unsqueeze(scale, others);
    }
    if (bias_) bias_ = bias_ * scale;
    return true;
  }

  bool absorb_bias(Value other) {
    if (const auto number = other.scalar(); number && is_linear() && has_wide_fixed_bias()) {
      bias_ = bias_ + *number;
      return true;
    }
    const bool is_free =
        !bias_ || has_changing_filter() || (bias_.node().is_fixed() && other.node().is_fixed());
    const Value bias = is_linear() && is_free ? per_column(other) : Value();
    if (bias) bias_ = bias_ ? bias_ + bias : bias;
    return static_cast<bool>(bias);
  }

  bool absorb_residual(Value other) {
    if (!is_linear() || other.shape() != shape_.value_or(value_.shape())) return false;
    const Value term = ops::reshape_exactly(other, value_.shape());
    if (!residual_) {
      residual_ = term;
      return true;
    }
    // The residual may be an adapter's result, which can take one of its own.
    auto adapter = is_thin_product(residual_) ? of(residual_) : std::nullopt;
    if (!adapter || adapter->residual_ || !adapter->absorb_residual(term)) return false;
    residual_ = adapter->close();
    return true;
  }

  Value value_;
  std::optional<ir::Dims> shape_;  ///< That its users see, if they see another.
  ops::EpilogueSpec epilogue_;
  Value left_;
  Value right_;
  Value scales_;  ///< Of the columns.
  Value bias_;
  Value residual_;
};

/// Tries to fold the site's element-wise op into the product that is its operand `side`.
Value fuse_into(const Site& site, const ops::Elementwise& op, std::size_t side,
                const Target& target) {
  const Value x = site.operands()[side];
  const Value other = site.operands().size() == 2 ? site.operands()[1 - side] : Value();
  auto product = site.uses(x) == 1 ? OpenProduct::under(site, x) : std::nullopt;
  if (!product || (op.fn == Fn::div && side == 1) || (other && other.rank() > x.rank())) return {};
  // Work on weights alone is done once, and would be repeated if it joined work on inputs.
  if (x.node().is_fixed() && !site.node().is_fixed()) return {};
  return product->absorb(op, other, target) ? product->close() : Value();
}

Value fuse_activation(const Site& site) {
  const auto found = read_activation(site);
  if (!found) return {};
  if (const auto* norm = found->x.as<ops::GroupNorm>()) {
    const auto both = compose(norm->activation, found->activation);
    if (!both) return {};
    found->x.graph().set_origin(found->x.node().origin);
    return ir::make<ops::GroupNorm>(found->x.inputs(), norm->groups, norm->epsilon, *both);
  }
  auto product = OpenProduct::under(site, found->x);
  return product && product->absorb(found->activation) ? product->close() : Value();
}

/// Exporters flatten a product's leading axes and restore them after it. Restoring them before it
/// lets the ops that follow join the epilogue.
Value multiply_unflattened(const Site& site) {
  const Value flat = site.operands()[0];
  const auto* product = flat.as<ops::MatMul>();
  const ir::Dims& shape = site.node().type.shape;
  if (product == nullptr || product->epilogue.has_residual || product->epilogue.quantization ||
      site.uses(flat) != 1 || flat.rank() != 2 || flat.node().is_fixed() ||
      site.operands().size() != 2 || shape.size() < 3 || shape.back() != flat.shape().back())
    return {};
  std::vector<Value> operands = flat.inputs();
  const ir::Dim depth = operands[0].shape().back();
  const Value sizes = site.operands()[1];
  if (!depth.is_constant() || depth == 0 || !sizes.type().elements ||
      std::ranges::count(sizes.type().integers(), 0) != 0)
    return {};
  ir::Dims wanted = shape;
  wanted.back() = depth;
  const Value source = ops::is_reshaping(operands[0].node()) ? operands[0].input(0) : operands[0];
  operands[0] =
      source.shape() == wanted
          ? source
          : ops::reshape(source, ops::join({ops::narrow(sizes, 0, 0, std::ssize(shape) - 1),
                                            ops::shape_of(operands[0], 1, 2)},
                                           0));
  if (operands[0].shape() != wanted) return {};
  flat.graph().set_origin(flat.node().origin);
  return flat.graph().add(flat.node().op, operands);
}

}  // namespace

ir::Graph fold_factor_scales(const ir::Graph& graph) {
  return rewrite(graph, [](const Site& site) {
    const Value value = site.keep();
    auto product = OpenProduct::of(value);
    return product && product->absorb_factor_scales() ? product->close() : value;
  });
}

ir::Graph fuse_epilogues(const ir::Graph& graph, const Target& target) {
  return rewrite(graph, [&](const Site& site) -> Value {
    if (ops::is_reshaping(site.node())) return multiply_unflattened(site);
    if (const Value fused = fuse_activation(site)) return fused;
    const auto* op = site.node().as<ops::Elementwise>();
    if (op == nullptr || site.operands().size() > 2) return {};
    // A deep product hides the time of reading a residual, and a thin one does not.
    const std::size_t count = site.operands().size();
    const bool starts_left = is_thin_product(site.operands().back());
    for (std::size_t turn = 0; turn < count; ++turn) {
      const std::size_t side = starts_left ? turn : count - 1 - turn;
      if (const Value fused = fuse_into(site, *op, side, target)) return fused;
    }
    return {};
  });
}

}  // namespace syclone::passes
