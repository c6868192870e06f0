#pragma once

#include <array>
#include <cstdint>

#include "ops/kernels/map.hpp"

namespace syclone::portable {

/// Runs a program in arithmetic of type `T`.
template <class T>
struct Map : MapProblem {
  void operator()(std::uint32_t index) const {
    T accumulator{};
    std::array<T, Program::max_slots> slots{};
    for (int position = 0; position < program.length; ++position) {
      const Program::Step& step = program.steps[position];
      auto operand = static_cast<T>(step.constant);
      if (step.from == Program::From::input) {
        const Input& input = inputs[step.index];
        operand = input.source.template load<T>(input.at(index));
      } else if (step.from == Program::From::slot) {
        operand = slots[step.index];
      }
      accumulator = apply(step.fn, step.swapped ? operand : accumulator,
                          step.swapped ? accumulator : operand);
      if (step.save_to >= 0) slots[step.save_to] = accumulator;
    }
    output.store(output_at(index), accumulator);
  }
};

/// 0, 1, 2 and so on.
struct Iota {
  std::int64_t* output;
  std::uint32_t count;

  void operator()(std::uint32_t index) const { output[index] = index; }
};

using map_kernels =
    KernelList<Map<float>, Map<double>, Map<std::int64_t>, Map<std::uint64_t>, Iota>;

}  // namespace syclone::portable
