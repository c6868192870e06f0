#include "ops/sparse/sampling.hpp"

#include <map>

#include "ops/linalg/matmul.hpp"
#include "ops/sparse/patterns/coordinates.hpp"

namespace syclone::ops {
namespace {

class Sampler {
 public:
  explicit Sampler(const Pattern& pattern)
      : pattern_(pattern), shape_(ir::to_dims(pattern.shape())) {}

  /// If `is_turned`, the entries are those of the matrix's transpose.
  Value operator()(Value x, bool is_turned = false, int depth = 0) {
    const auto [known, is_new] = known_.try_emplace({x.id(), is_turned});
    if (is_new) known->second = compute(x, is_turned, depth);
    return known->second;
  }

 private:
  /// Past it, a value is computed whole, which keeps the stack small.
  static constexpr int max_depth = 256;

  Value compute(Value x, bool is_turned, int depth) {
    if (product(x.shape()) == 1) return as_scalar(x);
    const auto is_broad = [](const ir::Dim& size) { return size != 1; };
    const bool is_whole =
        x.rank() == std::ssize(shape_) && std::ranges::all_of(x.shape(), is_broad);
    if (is_whole && depth < max_depth) {
      if (const auto* op = x.as<Elementwise>()) {
        Values operands;
        for (const Value operand : x.inputs())
          operands.push_back((*this)(operand, is_turned, depth + 1));
        return ir::make<Elementwise>(operands, op->fn, op->result);
      }
      if (x.rank() == 2 && x.as<Transpose>() != nullptr)
        return (*this)(x.input(0), !is_turned, depth + 1);
      if (x.rank() == 2 && is_plain_product(x)) {
        const Value u = x.input(0);
        const Value v = swap_last(x.input(1));
        return sample(pattern_.compressed(), is_turned ? v : u, is_turned ? u : v);
      }
    }
    const Value raised = raise_rank(x, std::ssize(shape_));
    return look_up(is_turned ? swap_last(raised) : raised);
  }

  static bool is_plain_product(Value x) {
    const auto* op = x.as<MatMul>();
    return op != nullptr && op->epilogue.operand_count() == 2 && op->epilogue.scale == 1 &&
           x.dtype() == wide_type(x.dtype());
  }

  [[nodiscard]] Value look_up(Value x) const {
    Axes axes;
    Shape sizes(shape_.size(), 1);
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      if (x.shape()[axis] == 1) continue;
      axes.push_back(axis);
      sizes[axis] = pattern_.shape()[axis];
    }
    const Value flat = flatten(expand(x, x.graph().integers(sizes)));
    const bool is_wide = x.dtype() == wide_type(x.dtype());
    if (is_wide && std::ssize(axes) == x.rank())
      return sum_selected({{sparse::within_dense(pattern_), flat}});
    if (is_wide && pattern_.is_compressed()) {
      // Its gradient is a product with the pattern, which beats a scatter.
      const Value ones = filled(x.graph(), 1, x.dtype(), {pattern_.shape()[1 - axes[0]], 1});
      const Value column = unsqueeze(flat, {1});
      return axes[0] == 0 ? sample(pattern_, column, ones) : sample(pattern_, ones, column);
    }
    const Tensor places =
        sparse::flatten(sparse::coordinates_of(pattern_, axes), pattern_.size()).numbers;
    return gather(flat, x.graph().constant(places), 0);
  }

  const Pattern& pattern_;
  ir::Dims shape_;
  std::map<std::pair<ir::NodeId, bool>, Value> known_;
};

}  // namespace

Value at_entries(const Pattern& pattern, Value x) {
  const ir::Dims shape = ir::to_dims(pattern.shape());
  const auto fits = [](const ir::Dim& own, const ir::Dim& size) {
    return own == 1 || !differ(own, size);
  };
  require(x.rank() <= std::ssize(shape) &&
              std::ranges::equal(x.shape(), std::span(shape).last(x.rank()), fits),
          "the shape ", x.shape(), " does not broadcast to the sparse operand's, ", shape);
  return Sampler(pattern)(x);
}

}  // namespace syclone::ops
