#include "ops/recurrent/recurrence_pass.hpp"

#include <algorithm>

#include "ops/elementwise/map.hpp"
#include "ops/linalg/product.hpp"
#include "ops/recurrent/portable/cell.hpp"

namespace syclone::ops {
namespace {

using Kind = CellRule::Kind;

std::vector<CellStage> list_stages(Kind kind, bool is_backward) {
  using P = CellProblem;
  const auto forward = [](Phase phase) { return CellStage{phase, &P::hidden, &Moment::before}; };
  const auto backward = [](Phase phase) {
    return CellStage{phase, &P::sum_gradients, &Moment::after};
  };
  constexpr auto projection = Recurrence::projection;
  constexpr auto weights = Recurrence::weights;
  switch (kind) {
    case Kind::plain: return {is_backward ? backward(Phase::plain_back) : forward(Phase::plain)};
    case Kind::lstm: return {is_backward ? backward(Phase::lstm_back) : forward(Phase::lstm)};
    case Kind::gru: return {is_backward ? backward(Phase::gru_back) : forward(Phase::gru)};
    case Kind::projected_lstm:
      if (is_backward)
        return {backward(Phase::project_back),
                {Phase::lstm_back, &P::output_gradients, &Moment::time, projection}};
      return {forward(Phase::lstm), {Phase::project, &P::inner, &Moment::time, projection}};
    default:
      if (is_backward) {
        return {{Phase::gru_candidate_back, &P::sum_gradients, &Moment::after, weights, 0, 2},
                {Phase::gru_reset_back, &P::sum_gradients, &Moment::before, weights, 2, 1}};
      }
      return {{Phase::gru_gates, &P::hidden, &Moment::before, weights, 0, 2},
              {Phase::gru_candidate, &P::inner, &Moment::time, weights, 2, 1}};
  }
}

/// Launches a product, and then the portable cell.
void launch_stage(Lowering& lowering, const RecurrentPass& pass, const CellStage& stage,
                  std::int32_t step, DType type) {
  Emitter& emit = lowering.emitter();
  const auto launcher = ProductLauncher::make(lowering, {});
  const View left = launcher->rows(emit, stage.left_factor(*pass.cell, step), false);
  const std::int32_t units = stage.units(pass.cell->outline);
  ProductProblem product{.m = pass.cell->outline.batch,
                         .n = count_sums(stage.phase) * units,
                         .depth = to_int32(left.shape()[1]),
                         .a_row_stride = to_int32(left.layout.strides[0])};
  product.c_row_stride = product.n;
  const View sums = emit.allocate(type, {product.m, product.n});
  launcher->launch(product, left,
                   {.name = stage.name(),
                    .arrange = [stage](const View& view) { return stage.arrange(view); },
                    .operand = stage.weights,
                    .is_shared = stage.thirds != 3},
                   sums);
  const auto count = static_cast<std::uint32_t>(product.m * units);
  visit_wide(type, [&]<class T>(T) {
    emit.launch([=, cell = pass.cell, phase = stage.phase](Binder& bind) {
      return portable::Cell<T>{(*cell)(bind),           phase,          step,
                               bind.read(sums).as<T>(), Divisor(units), count};
    });
  });
}

}  // namespace

constinit decltype(tuned_recurrent_pass) tuned_recurrent_pass;

View CellStage::arrange(const View& given) const {
  const std::int64_t rows = given.shape()[0];
  const Layout taken = given.layout.sliced(0, rows * first_third / 3, rows * thirds / 3);
  return given.with(is_backward(phase) ? taken.transposed({1, 0}) : taken);
}

View CellStage::left_factor(const PendingCell& cell, std::int32_t step) const {
  const View& all = cell.view_of(left);
  const Moment moment(cell.outline, step, is_backward(phase));
  const Layout rows = all.layout.sliced(0, moment.*position, 1).axes(1, 3);
  const std::int64_t size = rows.shape[1];
  return all.with(is_backward(phase) ? rows.sliced(1, size * first_third / 3, size * thirds / 3)
                                     : rows);
}

std::string CellStage::name() const { return concat("weights of phase ", static_cast<int>(phase)); }

const View& PendingCell::view_of(void* CellProblem::* array) const {
  return std::ranges::find(written_, array, &decltype(written_)::value_type::first)->second;
}

CellProblem PendingCell::operator()(Binder& bind) const {
  CellProblem bound = outline;
  for (const auto& [array, view] : read_) bound.*array = bind.read(view).data;
  for (const auto& [array, view] : written_) bound.*array = bind.write(view).data;
  for (const auto& [array, view] : recalled_)
    bound.*array = const_cast<void*>(bind.read(view).data);
  if (lengths) bound.lengths = bind.read(*lengths).as<std::int32_t>();
  return bound;
}

void launch_pass(Lowering& lowering, const PendingCell& cell, DType type, bool is_backward) {
  const CellProblem& p = cell.outline;
  const RecurrentPass pass{std::make_shared<const PendingCell>(cell),
                           list_stages(p.rule.kind, is_backward), p.steps + (is_backward ? 1 : 0)};
  const bool is_common =
      type == DType::float32 && std::ranges::all_of(p.rule.functions, &GateFunction::is_common);
  if (is_common && tuned_recurrent_pass(lowering.emitter().target(), lowering, pass)) return;
  for (std::int32_t step = 0; step < pass.steps; ++step) {
    for (const CellStage& stage : pass.stages) launch_stage(lowering, pass, stage, step, type);
  }
}

}  // namespace syclone::ops
