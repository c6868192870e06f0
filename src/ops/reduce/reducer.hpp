// What a back end supplies to have reductions run on its own kernels.
#pragma once

#include <cstdint>
#include <optional>

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ops/kernels/reduce.hpp"

namespace syclone::ops {

/// Kernels that reduce in float, and how they want the work divided. The problems that are asked
/// about have no addresses yet, unless the answer is a launch.
class Reducer {
 public:
  /// The type that inputs must be converted to. Empty if the kernels read all that they are given.
  [[nodiscard]] virtual std::optional<DType> input_type() const { return std::nullopt; }

  /// Into how many equal parts the reduced axis is cut. A second launch combines their results.
  [[nodiscard]] virtual std::int32_t count_parts(const Target&, const ReduceProblem&) const {
    return 1;
  }

  /// Empty leaves the problem to the portable kernel.
  [[nodiscard]] virtual std::optional<Launch> reduce(const Target&, const ReduceProblem&) const = 0;

  /// Whether `partial_sums` takes this sum, and is faster at it than `reduce`.
  [[nodiscard]] virtual bool gains_from_partial_sums(const PartialSumProblem&) const = 0;

  /// Parts must be many enough to fill the device, and short enough that no work-item adds more
  /// than `max_chain` terms in a row, which bounds the rounding error.
  [[nodiscard]] virtual std::int32_t part_rows(const Target&, const PartialSumProblem&) const = 0;
  static constexpr std::int64_t max_chain = 256;

  [[nodiscard]] virtual Launch partial_sums(const Target&, const PartialSumProblem&) const = 0;

 protected:
  ~Reducer() = default;
};

/// Gives an object that lives as long as the process.
extern Hook<const Reducer*()> tuned_reducer;

/// A reduction in the arithmetic of `type`, which is offered here before a `Reducer` gets it. Both
/// views are dense and not empty.
extern Hook<bool(Emitter&, const ReduceProblem& outline, DType type, const View& x,
                 const View& result)>
    tuned_fold;

}  // namespace syclone::ops
