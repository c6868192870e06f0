// Matrix products, and the general ways in which back ends lower them.
#pragma once

#include "ops/linalg/product.hpp"

namespace syclone::ops {

/// Multiplies the matrices in the last two axes, and broadcasts the axes before them.
struct MatMul final : Product {
  using Product::Product;

  [[nodiscard]] ir::OpPtr with(const EpilogueSpec& other) const override {
    return std::make_shared<MatMul>(other);
  }
  [[nodiscard]] std::int64_t column_axis(std::int64_t rank) const override { return rank - 1; }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;

  /// These two are called before passes give it more of an epilogue than a scale.
  [[nodiscard]] ir::Values gradients(const ir::Pullback& p) const override;
  [[nodiscard]] ir::Value decompose(ir::Value result) const override;

  [[nodiscard]] ir::Value batched(const ir::Batching& batch) const override {
    return batch.by_broadcasting();
  }
  [[nodiscard]] ir::Value padded(ir::Padding& padding) const override;
  [[nodiscard]] bool can_be_sampled() const override { return true; }
};

/// Lowers any `MatMul`: prepares both factors for the target's `ProductLauncher`, and launches it.
View multiply_by_gemm(Lowering& lowering, const EpilogueSpec& epilogue);

/// Lowers a `MatMul` of the form transpose(a) * b, as the gradients of weights are, as a sum of
/// outer products. That reads both factors where they lie. Nothing for any other product.
std::optional<View> multiply_transposed(Lowering& lowering, const EpilogueSpec& epilogue);

/// The shape of a `MatMul`. Throws `Error` if there is none.
ir::Dims multiplied_shape(const ir::Type& a, const ir::Type& b);

Layout swap_last_axes(const Layout& layout);
inline View turned(const View& view) { return view.with(swap_last_axes(view.layout)); }

}  // namespace syclone::ops
