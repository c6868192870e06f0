// Element-wise work: a short program, run once per element of broadcast operands.
#pragma once

#include <array>
#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/function.hpp"
#include "ops/kernels/index.hpp"

namespace syclone {

/// Code for a machine with one accumulator, which holds the result at the end. Having only one
/// lets an interpreter keep it in registers; values that are needed later are saved in slots.
struct Program {
  static constexpr int max_steps = 32;
  static constexpr int max_inputs = 6;
  static constexpr int max_slots = 4;

  enum class From : std::uint8_t { nowhere, input, slot, constant };

  /// accumulator = fn(accumulator, operand). A load is `identity` with the two swapped.
  struct Step {
    Fn fn = Fn::identity;
    bool swapped = false;
    From from = From::nowhere;
    std::int8_t index = 0;     ///< Of the input or the slot.
    std::int8_t save_to = -1;  ///< The slot that gets a copy of the result, if any.
    float constant = 0;
  };

  std::array<Step, max_steps> steps{};
  int length = 0;
  int slots = 0;
};

struct MapProblem {
  struct Input {
    Source source;
    Indexer at;
  };

  Program program;
  std::array<Input, Program::max_inputs> inputs{};
  Sink output;
  Indexer output_at;
  std::uint32_t count = 0;
};

}  // namespace syclone
