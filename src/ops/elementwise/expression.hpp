// Element-wise expressions, and their compilation to programs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/kernels/map.hpp"

namespace syclone::ops {

/// Operations in an order in which they can run. The last one is the result.
struct Expression {
  struct Operand {
    enum class Kind : std::uint8_t { input, operation, constant };

    Kind kind = Kind::input;
    int index = 0;
    float constant = 0;
  };

  struct Operation {
    Fn fn;
    std::vector<Operand> operands;
  };

  /// `fn` of the first `arity` inputs.
  static Expression call(Fn fn, int arity);

  std::vector<Operation> operations;
};

/// Nothing if the expression needs more steps, inputs or slots than a program has.
std::optional<Program> compile(const Expression& expression);

}  // namespace syclone::ops
