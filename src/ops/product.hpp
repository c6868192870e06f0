// What matrix products and convolutions have in common: an epilogue, and the GEMM kernels.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/graph.hpp"
#include "graph/lowering.hpp"
#include "kernels/product.hpp"

namespace syclone::ops {

/// The element-wise work that passes have folded into a product, in the order of the fields.
struct Tail {
  float scale = 1;
  bool has_bias = false;      ///< An operand: a vector along the result's last axis.
  bool has_residual = false;  ///< An operand of the result's shape.
  Activation activation;
};

/// Operands: the two factors, then the tail's. The result's last axis comes from the right factor.
struct Product : ir::Op {
  explicit Product(const Tail& tail) : tail(tail) {}

  [[nodiscard]] virtual ir::OpPtr with(const Tail& other) const = 0;

  /// The axis of a right factor of this rank that becomes the result's last.
  [[nodiscard]] virtual std::int64_t column_axis(std::int64_t rank) const = 0;

  Tail tail;
};

/// A node's epilogue, ready to be bound.
class PendingEpilogue {
 public:
  PendingEpilogue(ir::Lowering& lowering, const Tail& tail, KernelFamily kernels);
  Epilogue operator()(ir::Binder& bind) const;

 private:
  Tail tail_;
  std::optional<ir::View> bias_;
  std::optional<ir::View> residual_;
};

/// Brings a product's factors into the form that the chosen kernels read, and launches those.
class ProductLauncher {
 public:
  explicit ProductLauncher(ir::Lowering& lowering);

  [[nodiscard]] KernelFamily kernels() const { return kernels_; }
  [[nodiscard]] DType factor_type() const { return factor_type_; }

  /// Makes the last axis of `view` contiguous, and the whole of it dense if that is asked for.
  /// For a GPU that axis may grow by zeros.
  [[nodiscard]] ir::View rows(ir::Emitter& emit, const ir::View& view, bool dense) const;

  /// Prepares a right factor of the shape [batch..., n, k...], where k is `k_rank` axes.
  /// The batch axes stay as they are.
  [[nodiscard]] ir::View right_factor(ir::Emitter& emit, const ir::View& view,
                                      std::int64_t k_rank) const;

  /// `outline` lacks only the addresses and the epilogue. Returns `result`.
  ir::View launch(const ProductProblem& outline, const ir::View& a, const ir::View& b,
                  const Tail& tail, ir::View result) const;

 private:
  ir::Lowering& lowering_;
  KernelFamily kernels_;
  DType factor_type_;
};

}  // namespace syclone::ops
