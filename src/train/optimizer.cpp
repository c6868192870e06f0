#include "train/optimizer.hpp"

#include <cmath>
#include <sstream>

#include "ops/build.hpp"

namespace syclone::train {
namespace {

using namespace ops;
using Kind = UpdateRule::Kind;

double checked(const char* name, double value, double limit = HUGE_VAL) {
  if (0 <= value && value < limit) return value;
  std::ostringstream text;
  text << name << " is " << value << ": expected a finite number from 0 on";
  if (std::isfinite(limit)) text << ", below " << limit;
  fail(text.str());
}

UpdateRule rule_of(const SGD& sgd) {
  require(!sgd.nesterov || sgd.momentum > 0, "nesterov needs a momentum");
  return {.kind = sgd.nesterov        ? Kind::nesterov
                  : sgd.momentum != 0 ? Kind::momentum
                                      : Kind::sgd,
          .momentum = checked("momentum", sgd.momentum),
          .decay = checked("weight_decay", sgd.weight_decay)};
}

UpdateRule rule_of(const AdamW& adam) {
  return {Kind::adamw, checked("beta1", adam.beta1, 1), checked("beta2", adam.beta2, 1),
          checked("eps", adam.eps), checked("weight_decay", adam.weight_decay)};
}

Value norm_of(const Values& gradients, DType dtype) {
  Values squares;
  for (const Value gradient : gradients) {
    const Value flat = flatten(gradient);
    squares.push_back(cast(sum_like(flat, gradient.graph().integers({0}), flat), dtype));
  }
  return apply(Fn::sqrt, {sum(join(squares, 0), {0})});
}

}  // namespace

Updater::Updater(const TrainerOptions& options, DType dtype)
    : schedule_(options.schedule),
      clip_norm_(options.clip_norm),
      controls_(Tensor::empty(dtype, {UpdateRule::controls})) {
  std::visit(
      [&](const auto& optimizer) {
        rule_ = rule_of(optimizer);
        rate_ = checked("lr", optimizer.lr);
      },
      options.optimizer);
  if (clip_norm_)
    require(checked("clip_norm", *clip_norm_) > 0, "clip_norm is 0: expected a positive number");
}

std::string_view Updater::name() const {
  return rule_.kind == Kind::adamw ? "AdamW"
         : rule_.kind == Kind::sgd ? "SGD"
                                   : "SGD with momentum";
}

void Updater::prepare(std::int64_t updates, double scale) const {
  const Sink controls{controls_.data(), controls_.dtype()};
  const auto warmth = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(updates + 1));
  };
  controls.store(UpdateRule::scale, scale);
  controls.store(UpdateRule::rate,
                 rate_ * (schedule_ ? checked("the schedule's factor", schedule_(updates)) : 1));
  controls.store(UpdateRule::mean_correction, 1 / warmth(rule_.momentum));
  controls.store(UpdateRule::root_correction, 1 / std::sqrt(warmth(rule_.beta)));
}

Value Updater::append(Program& program, const std::vector<Variable>& variables,
                      const Values& inputs, const Values& gradients, Value loss) const {
  program.graph().set_origin("the optimizer");
  const DType dtype = controls_.dtype();
  const Value given = program.bind(controls_);
  Values all;
  Values trained;
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (gradients[index]) all.push_back(gradients[index]);
    if (gradients[index] && !variables[index].is_statistic) trained.push_back(gradients[index]);
  }
  const Value scale = pick(given, 0, UpdateRule::scale);
  // Zero times a number is NaN unless that is finite.
  Value poison = loss ? cast(loss, dtype) * 0 : like(scale, 0);
  Value clipped = scale;
  if (clip_norm_) {
    constexpr double guard = 1e-6;
    const Value norm = norm_of(trained, dtype) * scale;
    clipped = scale * minimum(*clip_norm_ / (norm + guard), like(norm, 1));
    poison = poison + norm * 0;
  }
  poison = cast(unless_faulted(after(poison, all)), dtype);
  const auto controls = [&](Value own_scale) {
    return join(
        {flatten(own_scale + poison), narrow(given, 0, 1, static_cast<int>(UpdateRule::controls))},
        0);
  };
  const Value for_weights = controls(clipped);
  const Value for_statistics = controls(scale);

  Values tokens;
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (!gradients[index]) continue;
    const Variable& variable = variables[index];
    Values operands{gradients[index], variable.is_statistic ? for_statistics : for_weights,
                    inputs[index]};
    for (const Tensor& state : variable.states) operands.push_back(program.bind(state));
    tokens.push_back(
        ir::make<Update>(operands, variable.is_statistic ? UpdateRule{Kind::assign} : rule_));
  }
  return after(poison, tokens);
}

}  // namespace syclone::train
