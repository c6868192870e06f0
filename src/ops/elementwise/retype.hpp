#pragma once

#include "ir/gradient.hpp"

namespace syclone::ops {

/// Gives floats another float type, and leaves them stored as they are. Unlike a cast it neither
/// rounds nor copies, so a value of a 16-bit type can keep the range of float32.
struct Retype final : ir::Op {
  explicit Retype(DType dtype) : dtype(dtype) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {dtype, operands[0].shape};
  }
  View lower(Lowering& lowering) const override;
  [[nodiscard]] bool only_moves() const override { return true; }
  [[nodiscard]] ir::OpPtr permuted(const Axes& /*permutation*/) const override {
    return std::make_shared<Retype>(dtype);
  }
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value batched(const ir::Batching& batch) const override {
    return batch.as_it_is();
  }
  [[nodiscard]] ir::Value padded(ir::Padding& padding) const override { return padding.as_it_is(); }

  [[nodiscard]] ir::Value decompose(ir::Value result) const override;

  DType dtype;
};

/// Between float32 and a 16-bit float, a `Retype`. Else a cast.
ir::Value retype(ir::Value x, DType dtype);

}  // namespace syclone::ops
