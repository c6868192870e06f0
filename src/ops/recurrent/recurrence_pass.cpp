#include "ops/recurrent/recurrence_pass.hpp"

#include <algorithm>

#include "backends/cpu/nn/recurrent.hpp"
#include "backends/gpu/training.hpp"
#include "ops/recurrent/portable/cell.hpp"
#include "ops/elementwise/map.hpp"
#include "backends/cpu/lowerings/packing.hpp"
#include "ops/linalg/product.hpp"
#include "ops/recurrent/recurrence.hpp"

namespace syclone::ops {
namespace {

using Kind = CellRule::Kind;

/// A phase, and where its product finds its factors.
struct Stage {
  Phase phase;
  void* CellProblem::* left;
  std::int32_t Moment::* position;
  Recurrence::Operand weights = Recurrence::weights;

  /// The thirds of a GRU's gates that it takes, or all three for any other cell.
  int first_third = 0;
  int thirds = 3;

  /// The weights as [sum * unit, k].
  [[nodiscard]] View arrange(const View& given) const {
    const std::int64_t rows = given.shape()[0];
    const Layout taken = given.layout.sliced(0, rows * first_third / 3, rows * thirds / 3);
    return given.with(is_backward(phase) ? taken.transposed({1, 0}) : taken);
  }

  [[nodiscard]] View left_factor(const PendingCell& cell, std::int32_t step) const {
    const View& all = cell.view_of(left);
    const Moment moment(cell.outline, step, is_backward(phase));
    const Layout rows = all.layout.sliced(0, moment.*position, 1).axes(1, 3);
    const std::int64_t size = rows.shape[1];
    return all.with(is_backward(phase) ? rows.sliced(1, size * first_third / 3, size * thirds / 3)
                                       : rows);
  }

  [[nodiscard]] std::string name() const {
    return concat("weights of phase ", static_cast<int>(phase));
  }
};

std::vector<Stage> list_stages(Kind kind, bool is_backward) {
  using P = CellProblem;
  const auto forward = [](Phase phase) { return Stage{phase, &P::hidden, &Moment::before}; };
  const auto backward = [](Phase phase) { return Stage{phase, &P::sum_gradients, &Moment::after}; };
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

class Pass {
 public:
  Pass(Lowering& lowering, const PendingCell& cell, DType type, bool is_backward)
      : lowering_(lowering),
        emit_(lowering.emitter()),
        cell_(std::make_shared<const PendingCell>(cell)),
        p_(cell_->outline),
        type_(type),
        stages_(list_stages(p_.rule.kind, is_backward)),
        steps_(p_.steps + (is_backward ? 1 : 0)) {}

  void launch() {
    const bool is_common =
        type_ == DType::float32 && std::ranges::all_of(p_.rule.functions, &GateFunction::is_common);
    const KernelFamily kernels = is_common ? emit_.target().kernels : KernelFamily::portable;
    if (kernels == KernelFamily::gpu && stages_.size() == 1 && launch_all_steps()) return;
    for (std::int32_t step = 0; step < steps_; ++step) {
      for (const Stage& stage : stages_)
        kernels == KernelFamily::cpu ? launch_on_cpu(stage, step) : launch_apart(stage, step);
    }
  }

 private:
  [[nodiscard]] std::int32_t units_of(const Stage& stage) const {
    return stage.phase == Phase::project || stage.phase == Phase::project_back ? p_.width
                                                                               : p_.units;
  }

  void launch_on_cpu(const Stage& stage, std::int32_t step) {
    const View weights =
        lowering_.prepared(stage.weights, stage.name(), [&](Emitter& emit, const View& given) {
          return cpu::pack(emit, split_axis(stage.arrange(given), 0, count_sums(stage.phase)), 0,
                      cpu::Words::floats);
        });
    const View left = stage.left_factor(*cell_, step);
    const std::int32_t units = units_of(stage);
    const std::int32_t depth = to_int32(left.shape()[1]);
    emit_.launch(
        [=, cell = cell_, phase = stage.phase,
         threads = emit_.target().compute_units](Binder& bind) {
          return cpu::Recur{(*cell)(bind),
                            phase,
                            step,
                            bind.read(left).as<float>(),
                            to_int32(left.layout.strides[0]),
                            bind.read(weights).as<float>(),
                            units,
                            depth,
                            threads};
        },
        {2.0 * p_.batch * count_sums(stage.phase) * units * depth});
  }

  /// A product, and then the cell.
  void launch_apart(const Stage& stage, std::int32_t step) {
    const auto launcher = ProductLauncher::make(lowering_, {});
    const View left = launcher->rows(emit_, stage.left_factor(*cell_, step), false);
    const std::int32_t units = units_of(stage);
    ProductProblem product{.m = p_.batch,
                           .n = count_sums(stage.phase) * units,
                           .depth = to_int32(left.shape()[1]),
                           .a_row_stride = to_int32(left.layout.strides[0])};
    product.c_row_stride = product.n;
    const View sums = emit_.allocate(type_, {product.m, product.n});
    launcher->launch(product, left,
                     {.name = stage.name(),
                      .arrange = [stage](const View& view) { return stage.arrange(view); },
                      .operand = stage.weights,
                      .is_shared = stage.thirds != 3},
                     sums);
    visit_wide(type_, [&]<class T>(T) {
      emit_.launch([=, cell = cell_, phase = stage.phase](Binder& bind) {
        return portable::Cell<T>{(*cell)(bind),  phase,
                                 step,           bind.read(sums).as<T>(),
                                 Divisor(units), static_cast<std::uint32_t>(product.m * units)};
      });
    });
  }

  /// Says whether one of the kernels that stay for all steps fits.
  bool launch_all_steps() {
    using Hopper = gpu::HopperRecur<Float16>;
    const Stage stage = stages_.front();
    const std::int64_t size = std::int64_t{p_.rule.gates()} * p_.units * p_.units;
    const auto launch = [&]<class Kernel>(KernelList<Kernel>, const View& weights) {
      emit_.launch(
          [=, cell = cell_](Binder& bind) {
            return Kernel{{(*cell)(bind), stage.phase, bind.read(weights).data}};
          },
          {2.0 * steps_ * p_.batch * static_cast<double>(size)});
    };
    if (emit_.target().hopper && is_half(p_.stored) &&
        Hopper{{p_}}.cluster() <= std::min(Hopper::max_cluster, emit_.target().max_cluster_size)) {
      const std::int64_t gap = Hopper{{p_}}.cluster() * Hopper::group_units - p_.units;
      const View weights = lowering_.prepared(
          stage.weights, "padded " + stage.name(), [&](Emitter& emit, const View& given) {
            const View rows = stage.arrange(given);
            const View blocks = split_axis(split_axis(rows, 1, rows.shape()[1] / p_.units), 0,
                                           count_sums(stage.phase));
            return pad(emit, blocks, {0, 0, 0, 0}, {0, gap, 0, gap},
                       gap == 0 ? given : zero(emit, p_.stored), p_.stored);
          });
      p_.stored == DType::float16 ? launch(KernelList<Hopper>{}, weights)
                                  : launch(KernelList<gpu::HopperRecur<BFloat16>>{}, weights);
      return true;
    }
    if (p_.units > gpu::max_group_size || size * size_of(p_.stored) > gpu::Recur::max_weight_bytes)
      return false;
    launch(KernelList<gpu::Recur>{},
           lowering_.prepared(stage.weights, "columns of " + stage.name(),
                              [&](Emitter& emit, const View& given) {
                                const View rows = stage.arrange(given);
                                return make_dense(emit, rows.with(rows.layout.transposed({1, 0})),
                                                  p_.stored);
                              }));
    return true;
  }

  Lowering& lowering_;
  Emitter& emit_;
  std::shared_ptr<const PendingCell> cell_;
  const CellProblem& p_;
  DType type_;
  std::vector<Stage> stages_;
  std::int32_t steps_;
};

}  // namespace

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
  Pass(lowering, cell, type, is_backward).launch();
}

}  // namespace syclone::ops
