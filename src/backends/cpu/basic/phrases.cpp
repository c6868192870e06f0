#include "backends/cpu/basic/phrases.hpp"

#include <cmath>
#include <optional>
#include <span>

namespace syclone::cpu {
namespace {

using Steps = std::span<const Program::Step>;

std::optional<float> single_number(const MapProblem& problem, const Program::Step& step) {
  if (step.from == Program::From::constant) return step.constant;
  if (step.from != Program::From::input) return std::nullopt;
  const auto& [source, at] = problem.inputs.at(step.index);
  if (at.outermost != 0 || at.axes[0].stride != 0) return std::nullopt;
  return source.load<float>(0);
}

Phrase take_rescaling(const MapProblem& problem, Steps steps) {
  Phrase phrase{Phrase::Kind::rescaling, 0};
  Rescaling& r = phrase.rescaling;
  bool is_saved = false;
  // Takes the next step if it is one of the two functions, and gives it.
  const auto take = [&](Fn one, Fn other, float& number) -> std::optional<Fn> {
    if (is_saved || phrase.length == std::ssize(steps)) return std::nullopt;
    const Program::Step& step = steps[phrase.length];
    if ((step.fn != one && step.fn != other) || step.swapped) return std::nullopt;
    const auto operand = is_unary(step.fn) ? 0 : single_number(problem, step);
    if (!operand || std::isnan(*operand)) return std::nullopt;
    number = step.fn == Fn::sub ? -*operand : *operand;
    is_saved = step.save_to >= 0;
    ++phrase.length;
    return step.fn;
  };
  float unused = 0;
  take(Fn::add, Fn::sub, r.before);
  r.divides = take(Fn::mul, Fn::div, r.factor) == Fn::div;
  r.rounds = take(Fn::round, Fn::round, unused).has_value();
  take(Fn::add, Fn::sub, r.after);
  take(Fn::maximum, Fn::maximum, r.lowest);
  take(Fn::minimum, Fn::minimum, r.highest);
  return phrase.length > 1 ? phrase : Phrase{};
}

bool begin_with_selection(Steps steps) {
  if (steps.size() < 4 || steps[0].fn != Fn::when || steps[1].fn != Fn::identity ||
      steps[2].fn != Fn::unless || steps[3].fn != Fn::add || steps[2].swapped ||
      steps[1].save_to >= 0 || steps[2].save_to >= 0)
    return false;
  // The result of `when` is not stored, so only the sum may read it.
  const std::int8_t slot = steps[0].save_to;
  const auto reads = [&](const Program::Step& step) {
    return step.from == Program::From::slot && step.index == slot;
  };
  if (reads(steps[1]) || reads(steps[2]) || !reads(steps[3])) return false;
  for (std::size_t next = 4; next < steps.size() && steps[next - 1].save_to != slot; ++next) {
    if (reads(steps[next])) return false;
  }
  return true;
}

}  // namespace

Phrases find_phrases(const MapProblem& problem, DType arithmetic) {
  Phrases phrases;
  const Steps steps = Steps(problem.program.steps).first(problem.program.length);
  for (std::size_t position = 0; position < steps.size(); position += phrases.at(position).length) {
    if (begin_with_selection(steps.subspan(position))) {
      phrases.at(position) = {Phrase::Kind::selection, 4};
    } else if (arithmetic == DType::float32) {
      phrases.at(position) = take_rescaling(problem, steps.subspan(position));
    }
  }
  return phrases;
}

}  // namespace syclone::cpu
