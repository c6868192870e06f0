// The time loop of a recurrent layer whose work-items stay for all steps.
#pragma once

#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/training.hpp"
#include "ops/recurrent/portable/cell.hpp"

namespace syclone::gpu {

/// The `At` of cell-inl.hpp. `Exchange` multiplies, and brings what a step passes to the next. A
/// work-item without a unit takes part in that, and reads another's data.
template <class Exchange>
struct Unit : portable::ScalarCell<float, true> {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): cells are templates over `At`.
  void write(void* array, std::int32_t index, float value) const {
    if (is_real) ScalarCell::write(array, index, value);
  }
  void write_wide(void* array, std::int32_t index, float value) const {
    if (is_real) ScalarCell::write_wide(array, index, value);
  }
  template <int Count>
  [[nodiscard]] std::array<float, Count> sums() const {
    return exchange.template multiply<Count>(step);
  }
  [[nodiscard]] float recall(int slot, const auto& load) const {
    return step == 0 && is_real ? load() : kept[slot];
  }
  void keep(int slot, float value) const { kept[slot] = value; }
  template <std::size_t Count>
  void pass(const std::array<float, Count>& values) const {
#pragma unroll
    for (std::size_t index = 0; index < Count; ++index)
      exchange.send(step + 1, index, is_real ? values[index] : 0);
  }

  Exchange& exchange;
  std::array<float, 2>& kept;
  int step;
  bool is_real;
};

template <class Exchange>
void run_steps(const RecurProblem& problem, const CellProblem& p, Exchange& exchange, int sequence,
               int unit) {
  const bool is_real = sequence < p.batch && unit < p.units;
  std::array<float, 2> kept{};
  const auto at_step = [&](int step) {
    return Unit<Exchange>{{p,
                           {p, step, is_backward(problem.phase)},
                           sycl::min(sequence, p.batch - 1),
                           sycl::min(unit, p.units - 1)},
                          exchange,
                          kept,
                          step,
                          is_real};
  };
  const Unit<Exchange> start = at_step(0);
  const float first =
      is_real && !is_backward(problem.phase) ? start.read(p.hidden, start.state(start.before)) : 0;
  for (int index = 0; index < problem.passed(); ++index) exchange.send(0, index, first);
#pragma nounroll
  for (int step = 0; step < problem.steps(); ++step) {
    Unit<Exchange> at = at_step(step);
    portable::run_phase<true>(problem.phase, at);
  }
}

}  // namespace syclone::gpu
