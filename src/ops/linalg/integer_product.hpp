// Exact products of 8-bit integers.
#pragma once

#include <functional>
#include <memory>

#include "ops/linalg/product.hpp"

namespace syclone::ops {

/// A product whose epilogue has a `Quantization` and nothing else, and a composition of the same
/// operands for back ends without integer kernels.
struct IntegerProduct final : ir::FusedOp {
  using Composition = std::function<ir::Value(std::span<const ir::Value>)>;

  IntegerProduct(ir::OpPtr product, Composition composition)
      : product(std::move(product)), composition(std::move(composition)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return product->infer(operands);
  }
  [[nodiscard]] ir::Value expand(std::span<const ir::Value> operands) const override {
    return composition(operands);
  }

  ir::OpPtr product;
  Composition composition;
};

/// A factor as quantised values, less a zero point that broadcasts against them and may be null.
struct QuantizedFactor {
  ir::Value quantized;
  ir::Value zero_point{};
  bool has_one_scale = false;  ///< For all its elements, as far as is known.
};

/// `value`, which broadcasts against the right factor, with one element for each of the product's
/// columns. Null if it varies along another axis.
ir::Value per_column(const Product& product, ir::Value right, ir::Value value);

/// The epilogue and the first four operands that multiply these factors in the place of `op`'s.
/// Nothing if a `Quantization` cannot describe them.
std::optional<std::pair<EpilogueSpec, std::vector<ir::Value>>> quantized_product(
    const Product& op, const QuantizedFactor& a, const QuantizedFactor& b);

}  // namespace syclone::ops
