#include "ops/sparse/sparse_operators.hpp"

#include <algorithm>
#include <set>

#include "ops/einsum/einsum.hpp"
#include "ops/sparse/sampling.hpp"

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

Sparse tensor_input(const Call& call, std::size_t index) {
  const auto tensor = as_sparse(call[index]);
  require(tensor.has_value(), "its input ", index, " is not sparse");
  return *tensor;
}

/// A result lists its coordinates if an operand does.
Value as_value_like(const Call& call, const Sparse& result) {
  const bool is_listed = std::ranges::any_of(call.inputs, [](Value input) {
    const auto tensor = as_sparse(input);
    return tensor && !tensor->pattern.is_compressed();
  });
  return as_value({is_listed ? result.pattern.listed() : result.pattern, result.values});
}

/// A letter for each axis.
std::string letters_of(const Axes& axes) {
  constexpr std::int64_t max_order = 26;
  std::string letters;
  for (const std::int64_t axis : axes) {
    require(axis < max_order, "the sparse tensor is past the limit of ", max_order, " axes");
    letters += static_cast<char>('a' + axis);
  }
  return letters;
}

Value dense_operand(Value x) {
  const auto a = as_sparse(x);
  return a ? to_dense(*a) : x;
}

Value define_mul(const Call& call) {
  const std::size_t own = as_sparse(call[0]) ? 0 : 1;
  const Sparse a = tensor_input(call, own);
  const Value other = call[1 - own];
  if (const auto b = as_sparse(other)) {
    const auto common = sparse::intersected(a.pattern, b->pattern);
    return as_value({common->pattern, take(common, a.values).values *
                                          sum_selected({{common->from.back(), b->values}})});
  }
  const Value factor = at_entries(a.pattern, other);
  if (factor.rank() > 0) return as_value({a.pattern, a.values * factor});
  return as_value({a.pattern, sum_selected({{Selection(a.pattern.size()), a.values, factor}})});
}

Value define_div(const Call& call) {
  require(!as_sparse(call[1]), "a sparse divisor has zeros");
  const Sparse a = tensor_input(call, 0);
  return as_value({a.pattern, a.values / at_entries(a.pattern, call[1])});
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
Value multiply_any(const Call& call, bool turns_left, bool turns_right) {
  const Value left = call[0];
  const Value right = call[1];
  const auto a = as_matrix(left);
  const auto b = as_matrix(right);
  const auto turned = [](const Sparse& x, bool turns) { return turns ? transpose(x) : x; };
  if (a && b) return as_value_like(call, multiply(turned(*a, turns_left), turned(*b, turns_right)));
  if (a) return multiply_along(turned(*a, turns_left), turns_right ? swap_last(right) : right, -2);
  return multiply_along(turned(*b, !turns_right), turns_left ? swap_last(left) : left, -1);
}

Value define_gemm(const Call& call) {
  require(!as_sparse(call[2]) && !(as_sparse(call[0]) && as_sparse(call[1])),
          "only one of its factors may be sparse");
  const Value c =
      multiply_any(call, call.flag("transA"), call.flag("transB")) * call.get("alpha", 1.0F);
  const float beta = call.get("beta", 1.0F);
  return call[2] && beta != 0 ? c + call[2] * beta : c;
}

Value define_transpose(const Call& call) {
  const Sparse a = tensor_input(call, 0);
  const Axes own = all_axes(sparse::order_of(a.pattern));
  const ir::Integers order = call.get("perm", ir::Integers(own.rbegin(), own.rend()));
  require(std::ranges::is_permutation(order, own), order, " is no permutation of ", own.size(),
          " axes");
  if (order == own) return call[0];
  if (a.pattern.is_compressed()) return as_value(transpose(a));
  return einsum(concat(letters_of(own), "->", letters_of(order)), {call[0]});
}

Value define_trilu(const Call& call) {
  const Sparse a = sparse_input(call, 0);
  const std::int64_t offset = call[1] ? ir::fixed_integers(as_scalar(call[1])).front() : 0;
  return as_value_like(
      call, take(call.flag("upper", true) ? sparse::band(a.pattern, offset, max_elements)
                                          : sparse::band(a.pattern, -max_elements, offset),
                 a.values));
}

auto reduction(bool mean) {
  return [mean](const Call& call) {
    const Sparse a = tensor_input(call, 0);
    const Axes own = all_axes(sparse::order_of(a.pattern));
    Axes axes = normalize_axes(call.fixed_list("axes", 1), std::ssize(own));
    if (axes.empty() && call.flag("noop_with_empty_axes")) return call[0];
    if (axes.empty()) axes = own;
    Axes kept;
    double count = 1;
    for (const std::int64_t axis : own) {
      if (std::ranges::count(axes, axis) == 0) {
        kept.push_back(axis);
      } else {
        count *= static_cast<double>(a.pattern.shape()[axis]);
      }
    }
    const Value sums = einsum(concat(letters_of(own), "->", letters_of(kept)), {call[0]});
    const bool keeps_axes = call.flag("keepdims", true);
    if (const auto tensor = as_sparse(sums)) {
      require(!keeps_axes, "a sum that stays sparse cannot keep its axes");
      return mean ? as_value({tensor->pattern, tensor->values / count}) : sums;
    }
    const Value result = mean ? sums / count : sums;
    return keeps_axes ? unsqueeze(result, axes) : result;
  };
}

/// For an element-wise operator that takes zero to zero.
Value map_values(const std::string& name, const Call& call) {
  const Sparse a = tensor_input(call, 0);
  require(name != "Pow" || (call[1].rank() == 0 && call[1].scalar().value_or(0) > 0),
          "the exponent of a sparse matrix must be a positive constant");
  Call dense = call;
  dense.inputs[0] = a.values;
  const Value mapped = (*ir::find_operator(name))(dense).front();
  call.heeded = dense.heeded;
  return as_value({a.pattern, mapped});
}

/// The inputs are the values, and then either offsets and indices, or the coordinates along each
/// axis of `shape`.
Value define_sparse(const Call& call) {
  sparse::Memo::Arrays arrays{.is_compressed = !call.has("shape")};
  for (std::size_t index = 1; index < call.inputs.size(); ++index) {
    const auto* op = call[index].as<ir::Constant>();
    require(op != nullptr, "a sparse tensor's indices must be constants");
    arrays.indices.push_back(op->tensor);
  }
  const std::vector<Tensor>& indices = arrays.indices;
  require(!arrays.is_compressed || indices.size() == 2, "expected offsets and indices");
  arrays.shape = arrays.is_compressed
                     ? Shape{indices[0].size() - 1, call.get<std::int64_t>("columns")}
                     : call.get<ir::Integers>("shape");
  if (const auto known = sparse::Memo::find(arrays)) return as_value({*known, call[0]});
  const auto assembly = std::make_shared<const Assembly>(
      arrays.is_compressed
          ? Pattern::of_rows(arrays.shape[0], arrays.shape[1], indices[0], indices[1])
          : Pattern::of_coordinates(arrays.shape, indices));
  return as_value(gather_entries(assembly, call[0]));
}

Value define_sampled_matmul(const Call& call) {
  const Pattern pattern = sparse_input(call, 2).pattern;
  return as_value_like(call, {pattern, sample(pattern, input_of_rank(call, 0, 2),
                                              swap_last(input_of_rank(call, 1, 2)))});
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
    {"syclone.Values", [](const Call& call) { return tensor_input(call, 0).values; }},
});

}  // namespace

Value as_value(const Sparse& matrix) {
  return ir::make<SparseValue>({matrix.values}, matrix.pattern);
}

std::optional<Sparse> as_sparse(Value value) {
  const auto* op = value ? value.as<SparseValue>() : nullptr;
  return op != nullptr ? std::optional(Sparse{op->pattern, value.input(0)}) : std::nullopt;
}

std::optional<Sparse> as_matrix(Value value) {
  const auto tensor = as_sparse(value);
  return tensor ? std::optional(Sparse{tensor->pattern.compressed(), tensor->values})
                : std::nullopt;
}

Sparse sparse_input(const Call& call, std::size_t index) {
  const auto [pattern, values] = tensor_input(call, index);
  return {pattern.compressed(), values};
}

ir::Definition find_sparse_definition(const std::string& name) {
  static const std::vector<ir::Operator> rewritten{
      {"Add", sum_or_difference(Fn::add)},
      {"Div", define_div},
      {"Gemm", define_gemm},
      {"Identity", [](const Call& call) { return call[0]; }},
      {"MatMul", [](const Call& call) { return multiply_any(call, false, false); }},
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
      "Einsum",        "syclone.Diagonal",        "syclone.MatVec",  "syclone.SampledMatMul",
      "syclone.Solve", "syclone.SolveTriangular", "syclone.ToDense", "syclone.Values"};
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
