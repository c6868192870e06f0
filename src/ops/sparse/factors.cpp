#include "ops/sparse/factors.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/sparse/patterns/coordinates.hpp"
#include "ops/sparse/portable/factors.hpp"
#include "ops/sparse/sparse_launch.hpp"

namespace syclone::ops {
namespace {

/// The operands from `first` on, each of which goes with the axis of its own number.
class PendingFactors {
 public:
  PendingFactors(Lowering& lowering, const Pattern& pattern, std::int64_t first) {
    for (std::int64_t axis = first; axis < sparse::order_of(pattern); ++axis) {
      data_.push_back(dense_input(lowering, axis, lowering.type().dtype));
      rows_.push_back(lowering.emitter().shared_constant(pattern.coordinates(axis)));
    }
  }

  [[nodiscard]] std::int32_t columns() const { return to_int32(data_.front().shape()[1]); }

  template <class T>
  Factors<T> bound(Binder& bind) const {
    Factors<T> factors{.count = to_int32(std::ssize(data_)), .columns = columns()};
    for (std::size_t index = 0; index < data_.size(); ++index) {
      factors.data.at(index) = bind.read(data_[index]).as<T>();
      factors.rows.at(index) = bind.read(rows_[index]).as<std::int32_t>();
    }
    return factors;
  }

 private:
  std::vector<View> data_;
  std::vector<View> rows_;
};

void check_factors(const Pattern& pattern, const ir::Operands& operands, std::int64_t first) {
  for (std::int64_t axis = first; axis < sparse::order_of(pattern); ++axis) {
    check_dense(operands[axis], operands[0].dtype, pattern.shape()[axis]);
    require(!differ(operands[axis].shape[1], operands[first].shape[1]), "the factors have ",
            operands[first].shape[1], " and ", operands[axis].shape[1], " columns");
  }
}

/// The product of each entry's rows, in ONNX's operators.
Value gather_rows(const Pattern& pattern, const Values& factors, std::int64_t first) {
  Value product;
  for (std::int64_t axis = first; axis < sparse::order_of(pattern); ++axis) {
    const Value rows =
        gather(factors[axis], factors[axis].graph().constant(pattern.coordinates(axis)), 0);
    product = product ? product * rows : rows;
  }
  return product;
}

/// `multiply_factors` with `axis` in the place of the first. There is a factor for each axis.
Value multiply_others(const Sparse& a, Values factors, std::int64_t axis) {
  factors.erase(factors.begin() + axis);
  if (axis == 0) return multiply_factors(a, factors);
  const auto turned = sparse::Memo::shared(a.pattern, concat("axis ", axis, " first"), [&] {
    sparse::Coordinates coordinates = sparse::coordinates_of(a.pattern);
    std::rotate(coordinates.begin(), coordinates.begin() + axis, coordinates.begin() + axis + 1);
    return assemble(coordinates);
  });
  return multiply_factors(gather_entries(turned, a.values), factors);
}

/// Operands: the values, and a factor for each axis but the first.
struct TimesFactors final : ir::Op {
  explicit TimesFactors(Pattern pattern) : pattern(std::move(pattern)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    check_values(operands[0], pattern.size());
    check_factors(pattern, operands, 1);
    return {operands[0].dtype, {pattern.rows(), operands[1].shape[1]}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType type = lowering.type().dtype;
    const View values = dense_input(lowering, 0, type);
    const View x = dense_input(lowering, 1, type);
    const View indices = emit.shared_constant(pattern.coordinates(1));
    const PendingFactors others(lowering, pattern, 2);
    const std::int32_t columns = others.columns();
    const RowSums sums(emit,
                       sparse::schedule(pattern, RowSums::limits(emit.target(), pattern.size(),
                                                                 std::max(columns, 2))),
                       pattern.offsets(), type, columns);
    View result = emit.allocate(type, lowering.shape());
    visit_wide(type, [&]<class T>(T) {
      const auto make = [=, target = emit.target()](Binder& bind) {
        constexpr int width = vector_bytes / sizeof(T);
        const TimesFactorsProblem<T> p{sums.times_dense<T>(bind, indices, values, x, result),
                                       others.bound<T>(bind)};
        if (auto tuned = tuned_times_factors<T>(target, p)) return *std::move(tuned);
        const bool has_runs = columns % width == 0;
        const std::int64_t runs = has_runs ? columns / width : columns;
        const auto count =
            static_cast<std::uint32_t>(element_count(Shape{p.first.rows.count, runs}));
        return has_runs ? Launch(portable::TimesFactors<T, width>{p, Divisor(runs), count})
                        : Launch(portable::TimesFactors<T, 1>{p, Divisor(runs), count});
      };
      emit.launch(make, {1.0 * pattern.size() * columns * sparse::order_of(pattern)});
    });
    sums.add_pieces(emit, result, columns);
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    Values factors = p.result.inputs();
    factors[0] = p.seed();
    Values found{sample_factors(pattern, factors)};
    for (std::int64_t axis = 1; axis < std::ssize(factors); ++axis)
      found.push_back(p.wanted[axis] ? multiply_others({pattern, p.operand(0)}, factors, axis)
                                     : Value());
    return found;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    return decompose_row_sums(
        unsqueeze(result.input(0), {1}) * gather_rows(pattern, result.inputs(), 1),
        pattern.coordinates(0), pattern.rows());
  }

  Pattern pattern;
};

/// Operands: a factor for each axis.
struct SampleFactors final : ir::Op {
  explicit SampleFactors(Pattern pattern) : pattern(std::move(pattern)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    check_factors(pattern, operands, 0);
    return {operands[0].dtype, {pattern.size()}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const PendingFactors factors(lowering, pattern, 0);
    View result = emit.allocate(lowering.type().dtype, {pattern.size()});
    visit_wide(result.dtype, [&]<class T>(T) {
      const auto make = [=, target = emit.target(), entries = pattern.size()](Binder& bind) {
        constexpr int width = vector_bytes / sizeof(T);
        const SampleFactorsProblem<T> p{factors.bound<T>(bind), bind.write(result).as<T>(),
                                        entries};
        if (auto tuned = tuned_sample_factors<T>(target, p)) return *std::move(tuned);
        const auto count = static_cast<std::uint32_t>(entries);
        return factors.columns() % width == 0 ? Launch(portable::SampleFactors<T, width>{p, count})
                                              : Launch(portable::SampleFactors<T, 1>{p, count});
      };
      emit.launch(make, {1.0 * pattern.size() * factors.columns() * sparse::order_of(pattern)});
    });
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    Values found;
    for (std::int64_t axis = 0; axis < sparse::order_of(pattern); ++axis)
      found.push_back(p.wanted[axis] ? multiply_others({pattern, p.seed()}, p.result.inputs(), axis)
                                     : Value());
    return found;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    return sum(gather_rows(pattern, result.inputs(), 0), {1});
  }

  Pattern pattern;
};

}  // namespace

Value multiply_factors(const Sparse& a, const Values& factors) {
  if (factors.size() == 1) return multiply({a.pattern.compressed(), a.values}, factors[0]);
  Values operands{a.values};
  operands.insert(operands.end(), factors.begin(), factors.end());
  return ir::make<TimesFactors>(operands, a.pattern);
}

Value sample_factors(const Pattern& pattern, const Values& factors) {
  if (factors.size() == 2) return sample(pattern.compressed(), factors[0], factors[1]);
  return ir::make<SampleFactors>(factors, pattern);
}

}  // namespace syclone::ops
