// Ops that move no data: their result is another view of their operand.
#pragma once

#include <cstdint>

#include "ir/gradient.hpp"

namespace syclone::ops {

using ir::Pullback;
using ir::Value;
using ir::Values;

struct ViewOp : ir::Op {
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::data : ir::Role::integers;
  }
  [[nodiscard]] bool only_moves() const override { return true; }
  [[nodiscard]] bool takes_complex() const override { return true; }
};

/// The result's axis `i` is the operand's axis `permutation[i]`.
struct Transpose final : ViewOp {
  explicit Transpose(Axes permutation) : permutation(std::move(permutation)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;
  [[nodiscard]] Values gradients(const Pullback& p) const override;
  [[nodiscard]] Value decompose(Value result) const override;
  [[nodiscard]] Value padded(ir::Padding& padding) const override { return padding.as_it_is(); }
  [[nodiscard]] bool can_be_sampled() const override { return true; }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    Axes whole = ir::past_batch(permutation);
    whole.insert(whole.begin(), 0);
    return ir::make<Transpose>(batch.batches, whole);
  }

  Axes permutation;
};

/// Merges with a transpose that made `x`, and vanishes if the two cancel.
Value transpose(Value x, const Axes& permutation);

/// Moves one axis to another position.
Value move_axis(Value x, std::int64_t from, std::int64_t to);

/// `axes` are positions in the result.
Value unsqueeze(Value x, const Axes& axes);
Value squeeze(Value x, const Axes& axes);

/// Adds leading axes of extent one.
Value raise_rank(Value x, std::int64_t rank);

/// Merges the axes from `first` up to but not including `last` into one.
Value merge(Value x, std::int64_t first, std::int64_t last);

/// Whether it gives its first operand another shape, and keeps the order of the elements.
bool is_reshaping(const ir::Node& node);

/// Whether `expand` made it.
bool is_expansion(const ir::Node& node);

/// `shape` holds sizes, and at most one -1 for the size that the others leave.
Value reshape(Value x, Value shape);
Value reshape_like(Value x, Value model);

/// Whether the inputs' sizes decide `shape`, as `reshape_exactly` needs unless `x` already has it.
bool can_reshape_to(const ir::Dims& shape);
Value reshape_exactly(Value x, const ir::Dims& shape);

Value expand(Value x, Value shape);
Value slice(Value x, Value starts, Value ends, const Axes& axes, const Shape& steps);

/// Zeros of the shape `shape`, with `x` where `slice` would take it from.
Value unslice(Value x, Value starts, Value ends, const Axes& axes, const Shape& steps, Value shape);

/// The sum of `terms` as one concatenation, if they are such and their parts make up the whole.
/// Else null.
Value join_unslices(const Values& terms);

/// The extents of the axes from `first` up to but not including `last`, as an int64 vector.
Value shape_of(Value x, std::int64_t first, std::int64_t last);
inline Value shape_of(Value x) { return shape_of(x, 0, x.rank()); }

/// Normalises each axis. Throws `Error` if one is named twice.
Axes normalize_axes(Axes axes, std::int64_t rank);

}  // namespace syclone::ops
