#include "train/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/build.hpp"
#include "ops/training/screen.hpp"

namespace syclone::train {
namespace {

using namespace ops;
using Kind = UpdateRule::Kind;

double checked(const char* name, double value, double limit = HUGE_VAL) {
  if (0 <= value && value < limit) return value;
  fail(name, " is ", significant(value), ": expected a finite number from 0 on",
       std::isfinite(limit) ? ", below " + significant(limit) : "");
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

/// 1 - beta^n, which Adam's averages have reached after n updates.
double warmth(double beta, std::int64_t updates) {
  return 1 - std::pow(beta, static_cast<double>(updates));
}

struct Range {
  template <class T>
  static Range of() {
    using Limits = std::numeric_limits<T>;
    return {Limits::max(), std::ldexp(1.0, Limits::max_exponent - Limits::digits - 2),
            std::sqrt(Limits::min())};
  }

  double largest;
  double harmless;    ///< Under half the gap below the largest number: adding it overflows nothing.
  double least_root;  ///< The square of anything less underflows.
};

Range range_of(bool has_floats) { return has_floats ? Range::of<float>() : Range::of<double>(); }

}  // namespace

Updater::Updater(const TrainerOptions& options, const std::vector<Variable>& variables)
    : schedule_(options.schedule),
      clip_norm_(options.clip_norm),
      has_floats_(std::ranges::count(variables, DType::float64, &Variable::dtype) <
                  std::ssize(variables)),
      controls_(Tensor::empty(widest_type(variables), {UpdateRule::controls})) {
  std::visit(
      [&](const auto& optimizer) {
        rule_ = rule_of(optimizer);
        rate_ = checked("lr", optimizer.lr);
      },
      options.optimizer);
  // Without it, a weight whose gradient is zero would move by 0 / 0.
  rule_.epsilon = std::max(rule_.epsilon, range_of(has_floats_).least_root);
  if (clip_norm_)
    require(checked("clip_norm", *clip_norm_) > 0, "clip_norm is 0: expected a positive number");
}

std::string_view Updater::name() const {
  return rule_.kind == Kind::adamw ? "AdamW"
         : rule_.kind == Kind::sgd ? "SGD"
                                   : "SGD with momentum";
}

double Updater::rate(std::int64_t updates) const {
  return rate_ * (schedule_ ? checked("the schedule's factor", schedule_(updates)) : 1);
}

double Updater::limit(std::int64_t updates) const { return limit(updates, rate(updates)); }

double Updater::limit(std::int64_t updates, double rate) const {
  constexpr double margin = 0.999;  // For rounding.
  const Range range = range_of(has_floats_);
  const bool adapts = rule_.kind == Kind::adamw;
  // Past this, the decay multiplies the weights in each step.
  if (rate * rule_.decay > 2 + (adapts ? 0 : 2 * rule_.momentum) || rate > range.harmless)
    return -1;
  // Averages outlive a schedule's low rates.
  const double reach = range.harmless / std::max(rate, rate_);
  double most = 0;
  if (adapts) {
    most = std::min(std::sqrt(range.largest) * margin,
                    reach * rule_.epsilon * warmth(rule_.momentum, updates + 1));
  } else {
    // A velocity is at most so many times the largest gradient.
    const std::int64_t terms = updates + (rule_.kind == Kind::nesterov ? 2 : 1);
    const double gain = rule_.momentum == 1 ? static_cast<double>(terms)
                                            : warmth(rule_.momentum, terms) / (1 - rule_.momentum);
    most = std::min(range.largest * margin, reach) / gain;
  }
  return clip_norm_ && *clip_norm_ <= most ? range.largest : most;
}

void Updater::prepare(std::int64_t updates, double scale) const {
  const Sink controls{controls_.data(), controls_.dtype()};
  const double now = rate(updates);
  controls.store(UpdateRule::scale, scale);
  controls.store(UpdateRule::rate, now);
  controls.store(UpdateRule::mean_correction, 1 / warmth(rule_.momentum, updates + 1));
  controls.store(UpdateRule::root_correction, 1 / std::sqrt(warmth(rule_.beta, updates + 1)));
  controls.store(UpdateRule::limit, limit(updates, now));
}

Value Updater::append(Program& program, const std::vector<Variable>& variables,
                      const Values& inputs, const Values& gradients, Value loss) const {
  program.graph().set_origin("the optimizer");
  const DType dtype = controls_.dtype();
  const Value given = program.bind(controls_);
  Values all;
  Values clipped_gradients;  // Their norm checks them.
  Values others;
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (!gradients[index]) continue;
    all.push_back(gradients[index]);
    (clip_norm_ && !variables[index].is_statistic ? clipped_gradients : others)
        .push_back(gradients[index]);
  }
  const Value scale = pick(given, 0, UpdateRule::scale);
  const Value limit = pick(given, 0, UpdateRule::limit);
  // Zero times a number is NaN unless that is finite.
  Value outcome = loss ? cast(loss, dtype) * 0 : like(scale, 0);
  if (loss && !others.empty()) {
    const Value alarm = make_alarm(given);
    outcome = outcome + cast(read_alarm(alarm, screen(alarm, limit, others)), dtype);
  }
  Value clipped = scale;
  if (clip_norm_) {
    constexpr double guard = 1e-6;
    const Value wide_scale = cast(scale, DType::float64);
    const Value norm = apply(Fn::sqrt, {sum_of_squares(clipped_gradients)}) * wide_scale;
    clipped = cast(wide_scale * minimum(*clip_norm_ / (norm + guard), like(norm, 1)), dtype);
    const Value is_past = less(cast(limit, DType::float64), minimum(norm, like(norm, *clip_norm_)));
    outcome = outcome + cast(norm * 0 + keep_if(is_past, like(norm, HUGE_VAL)), dtype);
  }
  outcome = cast(unless_faulted(after(outcome, all)), dtype);
  const Value poison = outcome * 0;
  const auto controls = [&](Value own_scale) {
    return join(
        {flatten(own_scale + poison), narrow(given, 0, 1, static_cast<int>(UpdateRule::controls))},
        0);
  };

  Values tokens;
  for (const bool of_statistics : {false, true}) {
    Values operands{controls(of_statistics ? scale : clipped)};
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      const Variable& variable = variables[index];
      if (!gradients[index] || variable.is_statistic != of_statistics) continue;
      operands.insert(operands.end(), {gradients[index], inputs[index]});
      for (const Tensor& state : variable.states) operands.push_back(program.bind(state));
    }
    if (operands.size() > 1)
      tokens.push_back(
          ir::make<Updates>(operands, of_statistics ? UpdateRule{Kind::assign} : rule_));
  }
  return after(outcome, tokens);
}

}  // namespace syclone::train
