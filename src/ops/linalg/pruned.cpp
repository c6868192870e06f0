#include "ops/linalg/pruned.hpp"

#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"
#include "ops/linalg/portable/pruned.hpp"
#include "ops/sparse/sparse_launch.hpp"

namespace syclone::ops {
namespace {

/// Rows an odd number of cache lines apart, so that a panel of them can use all of a cache.
View allocate_spread(Emitter& emit, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t line = 16;
  View view = emit.allocate(
      DType::float32, {rows, columns <= line ? columns : (ceil_div(columns, line) | 1) * line});
  view.layout.shape[1] = columns;
  return view;
}

/// The dense factor as a matrix with contiguous rows, one for each step of the sum.
View dense_factor(Emitter& emit, View x, bool is_left) {
  if (is_left) {
    const Extents shape{x.layout.size() / x.shape().back(), x.shape().back()};
    if (!x.layout.reshaped(shape)) x = make_dense(emit, x, DType::float32);
    x = turned(x.with(x.layout.reshaped(shape).value()));
  }
  if (x.shape()[1] == 1) return make_dense(emit, x, DType::float32);
  if (x.dtype == DType::float32 && x.layout.strides[1] == 1) return x;
  View rows = allocate_spread(emit, x.shape()[0], x.shape()[1]);
  copy(emit, x, rows);
  return rows;
}

/// `sums` end in the row for the weight's row of zeros.
void restore_nans(Emitter& emit, const Pattern& pattern, const View& x, const View& sums) {
  using Kernel = portable::RestoreNans;
  const PatternViews views(emit, pattern);
  const std::int32_t rows = pattern.rows() - 1;
  const std::int64_t columns = sums.shape()[1];
  emit.launch([=](Binder& bind) {
    return Kernel{
        .weight = views.with<float>(bind, nullptr),
        .x = bind.read(x).as<float>(),
        .sums = bind.write(sums).as<float>(),
        .rows = rows,
        .depth = to_int32(x.shape()[0]),
        .x_stride = to_int32(x.layout.strides[0]),
        .sums_stride = to_int32(sums.layout.strides[0]),
        .columns = Divisor(columns),
        .count = static_cast<std::uint32_t>(ceil_div(rows, Kernel::block_rows) * columns)};
  });
}

void apply_epilogue(Lowering& lowering, const EpilogueSpec& epilogue, const View& sums) {
  using Operand = Expression::Operand;
  using Kind = Activation::Kind;
  Expression expression;
  std::vector inputs{sums};
  Operand last{};
  const auto then = [&](Fn fn, std::vector<Operand> operands = {}) {
    operands.insert(operands.begin(), last);
    expression.operations.push_back({fn, std::move(operands)});
    last = {Operand::Kind::operation, static_cast<int>(expression.operations.size() - 1)};
  };
  const auto number = [](float value) { return Operand{Operand::Kind::constant, 0, value}; };
  if (epilogue.scale != 1) then(Fn::mul, {number(epilogue.scale)});
  for (std::size_t operand = epilogue.first_operand(); operand < epilogue.operand_count();
       ++operand) {
    then(Fn::add, {{Operand::Kind::input, static_cast<int>(inputs.size())}});
    inputs.push_back(lowering.input(operand));
  }
  const auto [kind, lowest, highest, slope] = epilogue.activation;
  const Operand sum = last;
  const auto clamp = [&](float least, float most) {
    then(Fn::maximum, {number(least)});
    if (most != Activation{}.highest) then(Fn::minimum, {number(most)});
  };
  switch (kind) {
    case Kind::none: break;
    case Kind::clamp: clamp(lowest, highest); break;
    case Kind::leaky_relu:
      then(Fn::less_equal, {number(0)});
      then(Fn::select, {number(slope), number(1)});
      then(Fn::mul, {sum});
      break;
    case Kind::hard_swish:
      then(Fn::mul, {number(1.0F / 6)});
      then(Fn::add, {number(0.5F)});
      clamp(0, 1);
      then(Fn::mul, {sum});
      break;
    case Kind::sigmoid: then(Fn::sigmoid); break;
    case Kind::gelu: then(Fn::gelu); break;
    case Kind::gelu_tanh: then(Fn::gelu_tanh); break;
    case Kind::silu:
      then(Fn::sigmoid);
      then(Fn::mul, {sum});
      break;
  }
  if (expression.operations.empty()) return;
  // The map runs along the axes in the order that the sums lie in.
  Axes order = all_axes(sums.layout.rank());
  std::ranges::stable_sort(order, std::greater(),
                           [&](auto axis) { return sums.layout.strides[axis]; });
  for (View& input : inputs)
    input.layout = input.layout.broadcast_to(sums.shape()).transposed(order);
  launch_map(lowering.emitter(), compile(expression).value(), DType::float32, inputs,
             inputs.front());
}

}  // namespace

double portable_break_even(bool rounds_factors, std::int64_t columns) {
  // A dense product is bound by memory for one column, and reuses its loads for more.
  if (columns == 1) return rounds_factors ? 0.08 : 0.16;
  return rounds_factors ? 0.004 : 0.06;
}

std::optional<View> multiply_pruned(Lowering& lowering, const EpilogueSpec& epilogue,
                                    BreakEven break_even) {
  constexpr std::int64_t min_elements = 1 << 14;
  const bool is_right = lowering.facts(1).is_fixed;
  const ir::Type& dense = lowering.operands()[is_right ? 0 : 1];
  const ir::Type& type = lowering.operands()[is_right ? 1 : 0];
  const std::int64_t elements = product(type.shape).value();
  if (epilogue.quantization || type.dtype != DType::float32 || type.rank() != 2 ||
      elements < min_elements || (!is_right && dense.rank() != 2))
    return std::nullopt;
  Emitter& emit = lowering.emitter();
  const std::int64_t columns = product(dense.shape).value() / type.shape[is_right ? 0 : 1].value();
  // A weight on the right makes this the product of the transposes.
  const sparse::Matrix* weight = lowering.pruned(is_right ? 1 : 0, is_right);
  const bool rounds_factors = lowering.factor_type() != DType::float32 || lowering.allows_tf32();
  if (weight == nullptr || weight->pattern.size() - weight->pattern.columns() >
                               break_even(rounds_factors, columns) * elements)
    return std::nullopt;

  const View x = dense_factor(emit, lowering.input(is_right ? 0 : 1), is_right);
  View sums = allocate_spread(emit, weight->pattern.rows(), columns);
  SparseMultiplier(emit, weight->pattern, {DType::float32}, columns)
      .launch(emit, emit.shared_constant(weight->values), x, sums);
  restore_nans(emit, weight->pattern, x, sums);
  --sums.layout.shape[0];
  View result = is_right ? sums.with(turned(sums).layout.reshaped(lowering.shape()).value()) : sums;
  apply_epilogue(lowering, epilogue, result);
  return result;
}

}  // namespace syclone::ops
