#include "ops/sparse/sparse_operators.hpp"

#include <algorithm>
#include <set>

namespace syclone::ops {
namespace {

using sparse::Selection;

struct SparseValue final : ir::Op {
  explicit SparseValue(Pattern pattern) : pattern(std::move(pattern)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    check_values(operands[0], pattern.size());
    return {operands[0].dtype, {pattern.size()}};
  }
  View lower(Lowering& /*lowering*/) const override {
    fail("a sparse matrix cannot leave the graph or enter a branch or a loop");
  }

  Pattern pattern;
};

Value to_dense(const Sparse& a) {
  const Value flat = sum_selected({{sparse::within_dense(a.pattern).inverse(), a.values}});
  return reshape_to(flat, {a.pattern.rows(), a.pattern.columns()});
}

Value dense_operand(Value x) {
  const auto a = as_sparse(x);
  return a ? to_dense(*a) : x;
}

Value ones(const Sparse& a, std::int64_t rows) {
  return filled(a.values.graph(), 1, a.values.dtype(), {rows, 1});
}

/// What a dense operand, broadcast to the matrix, has at its entries.
Value at_entries(const Sparse& a, Value x) {
  const Pattern& pattern = a.pattern;
  const ir::Dims shape = ir::to_dims(sparse::shape_of(pattern));
  const auto fits = [](const ir::Dim& own, const ir::Dim& size) {
    return own == 1 || !differ(own, size);
  };
  require(x.rank() <= 2 && std::ranges::equal(raise_rank(x, 2).shape(), shape, fits), "the shape ",
          x.shape(), " does not broadcast to the sparse matrix's, ", shape);
  x = raise_rank(x, 2);
  if (product(x.shape()) == 1) return as_scalar(x);
  if (x.shape()[1] == 1) return sample(pattern, x, ones(a, pattern.columns()));
  if (x.shape()[0] == 1) return sample(pattern, ones(a, pattern.rows()), swap_last(x));
  const Value whole = expand(x, x.graph().integers(sparse::shape_of(pattern)));
  return sum_selected({{sparse::within_dense(pattern), flatten(whole)}});
}

Value define_mul(const Call& call) {
  const bool is_first = as_sparse(call[0]).has_value();
  const Sparse a = sparse_input(call, is_first ? 0 : 1);
  const Value other = call[is_first ? 1 : 0];
  if (const auto b = as_sparse(other)) {
    const auto common = sparse::intersected(a.pattern, b->pattern);
    return as_value({common->pattern, take(common, a.values).values *
                                          sum_selected({{common->from.back(), b->values}})});
  }
  const Value factor = at_entries(a, other);
  if (factor.rank() > 0) return as_value({a.pattern, a.values * factor});
  return as_value({a.pattern, sum_selected({{Selection(a.pattern.size()), a.values, factor}})});
}

Value define_div(const Call& call) {
  require(!as_sparse(call[1]), "a sparse divisor has zeros");
  const Sparse a = sparse_input(call, 0);
  return as_value({a.pattern, a.values / at_entries(a, call[1])});
}

/// Takes a scaling in, so that αA + βB is one kernel.
Selected term_of_sum(const Selection& selection, Value values) {
  const std::vector<Selected> terms = terms_of(values);
  const bool is_scaling = terms.size() == 1 && terms[0].selection.places() == nullptr;
  return is_scaling ? Selected{selection, terms[0].values, terms[0].factor}
                    : Selected{selection, values};
}

auto sum_or_difference(Fn fn) {
  return [fn](const Call& call) {
    const auto a = as_sparse(call[0]);
    const auto b = as_sparse(call[1]);
    if (!a || !b) return apply(fn, {dense_operand(call[0]), dense_operand(call[1])});
    const auto all = sparse::united(a->pattern, b->pattern);
    Selected second = term_of_sum(all->from.back(), b->values);
    if (fn == Fn::sub) second.factor = second.factor ? -second.factor : like(b->values, -1);
    return as_value(
        {all->pattern, sum_selected({term_of_sum(all->from.front(), a->values), second}, all)});
  };
}

/// Multiplies along one axis of `x`, which has any rank.
Value multiply_along(const Sparse& a, Value x, std::int64_t axis) {
  require(x.rank() > 0, "cannot multiply scalars");
  if (x.rank() == 1) return squeeze(multiply(a, unsqueeze(x, {1})), {1});
  const Value columns = move_axis(x, axis, 0);
  const Value flat = multiply(a, merge(columns, 1, x.rank()));
  return move_axis(
      x.rank() == 2 ? flat : reshape_to(flat, {a.pattern.rows(), shape_of(columns, 1, x.rank())}),
      0, axis);
}

/// Either factor may be sparse, and is first transposed if its flag says so.
Value multiply_any(Value left, bool turns_left, Value right, bool turns_right) {
  const auto a = as_sparse(left);
  const auto b = as_sparse(right);
  const auto turned = [](const Sparse& x, bool turns) { return turns ? transpose(x) : x; };
  if (a && b) return as_value(multiply(turned(*a, turns_left), turned(*b, turns_right)));
  if (a) return multiply_along(turned(*a, turns_left), turns_right ? swap_last(right) : right, -2);
  return multiply_along(turned(*b, !turns_right), turns_left ? swap_last(left) : left, -1);
}

Value define_gemm(const Call& call) {
  require(!as_sparse(call[2]) && !(as_sparse(call[0]) && as_sparse(call[1])),
          "only one of its factors may be sparse");
  const Value c = multiply_any(call[0], call.flag("transA"), call[1], call.flag("transB")) *
                  call.get("alpha", 1.0F);
  const float beta = call.get("beta", 1.0F);
  return call[2] && beta != 0 ? c + call[2] * beta : c;
}

Value define_transpose(const Call& call) {
  const ir::Integers order = call.get("perm", ir::Integers{1, 0});
  if (order == ir::Integers{0, 1}) return call[0];
  require(order == ir::Integers{1, 0}, order, " is no permutation of a matrix's axes");
  return as_value(transpose(sparse_input(call, 0)));
}

Value define_trilu(const Call& call) {
  const Sparse a = sparse_input(call, 0);
  const std::int64_t offset = call[1] ? ir::fixed_integers(as_scalar(call[1])).front() : 0;
  return as_value(take(call.flag("upper", true) ? sparse::band(a.pattern, offset, max_elements)
                                                : sparse::band(a.pattern, -max_elements, offset),
                       a.values));
}

auto reduction(bool mean) {
  return [mean](const Call& call) {
    const Sparse a = sparse_input(call, 0);
    Axes axes = normalize_axes(call.fixed_list("axes", 1), 2);
    if (axes.empty() && call.flag("noop_with_empty_axes")) return call[0];
    if (axes.empty()) axes = {0, 1};
    const double rows = a.pattern.rows();
    const double columns = a.pattern.columns();
    const Value sums = axes.size() == 2 ? unsqueeze(reduce(Fn::add, a.values, {0}), {0})
                       : axes[0] == 1
                           ? multiply(a, ones(a, a.pattern.columns()))
                           : swap_last(multiply(transpose(a), ones(a, a.pattern.rows())));
    const double count = axes.size() == 2 ? rows * columns : axes[0] == 1 ? columns : rows;
    const Value result = mean ? sums / count : sums;
    return call.flag("keepdims", true) ? result : squeeze(result, axes);
  };
}

/// For an element-wise operator that takes zero to zero.
Value map_values(const std::string& name, const Call& call) {
  const Sparse a = sparse_input(call, 0);
  require(name != "Pow" || (call[1].rank() == 0 && call[1].scalar().value_or(0) > 0),
          "the exponent of a sparse matrix must be a positive constant");
  Call dense = call;
  dense.inputs[0] = a.values;
  const Value mapped = (*ir::find_operator(name))(dense).front();
  call.heeded = dense.heeded;
  return as_value({a.pattern, mapped});
}

Value define_sparse(const Call& call) {
  const auto constant = [&](std::size_t index) {
    const auto* op = call[index].as<ir::Constant>();
    require(op != nullptr, "a sparse matrix's indices must be constants");
    return op->tensor;
  };
  const Tensor offsets = constant(1);
  const Tensor indices = constant(2);
  const auto columns = call.get<std::int64_t>("columns");
  if (offsets.dtype() == DType::int32 && indices.dtype() == DType::int32) {
    if (const auto known = sparse::Memo::find(columns, offsets, indices))
      return as_value({*known, call[0]});
  }
  const auto [pattern, sources] = Pattern::of_rows(offsets.size() - 1, columns, offsets, indices);
  if (!sources) return as_value({pattern, call[0]});
  const Value weights = filled(call.graph, 1, call[0].dtype(), {sources->size()});
  return as_value({pattern, multiply_along({*sources, weights}, call[0], 0)});
}

Value define_sampled_matmul(const Call& call) {
  const Pattern pattern = sparse_input(call, 2).pattern;
  return as_value(
      {pattern, sample(pattern, input_of_rank(call, 0, 2), swap_last(input_of_rank(call, 1, 2)))});
}

Value define_diagonal(const Call& call) {
  const Sparse a = sparse_input(call, 0);
  return sum_selected({{sparse::diagonal(a.pattern, call.integer("offset", 0)), a.values}});
}

[[maybe_unused]] const bool has_sparse_operators_operators = ir::register_operators({
    {"syclone.Diagonal", define_diagonal},
    {"syclone.SampledMatMul", define_sampled_matmul},
    {"syclone.Sparse", define_sparse},
    {"syclone.ToDense", [](const Call& call) { return dense_operand(call[0]); }},
    {"syclone.Values", [](const Call& call) { return sparse_input(call, 0).values; }},
});

}  // namespace

Value as_value(const Sparse& matrix) {
  return ir::make<SparseValue>({matrix.values}, matrix.pattern);
}

std::optional<Sparse> as_sparse(Value value) {
  const auto* op = value ? value.as<SparseValue>() : nullptr;
  return op != nullptr ? std::optional(Sparse{op->pattern, value.input(0)}) : std::nullopt;
}

Sparse sparse_input(const Call& call, std::size_t index) {
  const auto matrix = as_sparse(call[index]);
  require(matrix.has_value(), "its input ", index, " is not sparse");
  return *matrix;
}

ir::Definition find_sparse_definition(const std::string& name) {
  static const std::vector<ir::Operator> rewritten{
      {"Add", sum_or_difference(Fn::add)},
      {"Div", define_div},
      {"Gemm", define_gemm},
      {"Identity", [](const Call& call) { return call[0]; }},
      {"MatMul", [](const Call& call) { return multiply_any(call[0], false, call[1], false); }},
      {"Mul", define_mul},
      {"ReduceMean", reduction(true)},
      {"ReduceSum", reduction(false)},
      {"Sub", sum_or_difference(Fn::sub)},
      {"Transpose", define_transpose},
      {"Trilu", define_trilu},
  };
  static const std::set<std::string> keep_zero{
      "Abs",   "Asin", "Asinh", "Atan", "Atanh",     "Cast", "CastLike", "Ceil",
      "Elu",   "Erf",  "Floor", "Gelu", "LeakyRelu", "Neg",  "Pow",      "Relu",
      "Round", "Sign", "Sin",   "Sinh", "Sqrt",      "Tan",  "Tanh",     "syclone.StopGradient"};
  static const std::set<std::string> take_sparse{
      "syclone.Diagonal",        "syclone.MatVec",  "syclone.SampledMatMul", "syclone.Solve",
      "syclone.SolveTriangular", "syclone.ToDense", "syclone.Values"};
  if (const auto found = std::ranges::find(rewritten, name, &ir::Operator::name);
      found != rewritten.end())
    return found->definition;
  const ir::Definition* definition = ir::find_operator(name);
  require(definition != nullptr && (keep_zero.contains(name) || take_sparse.contains(name)),
          "it takes no sparse matrix: apply it to the values, or to the dense form");
  if (take_sparse.contains(name)) return *definition;
  return [name](const Call& call) { return Values{map_values(name, call)}; };
}

}  // namespace syclone::ops
