// Rewrites of quantised models, for the back ends that multiply 8-bit integers.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "ops/linalg/product.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {

/// Whether a back end has a kernel for a product with this epilogue and this right factor.
using QuantizedFilter =
    std::function<bool(const ops::Product&, const ops::EpilogueSpec&, const ir::Type& right)>;

/// Makes a product of dequantised factors multiply their 8-bit integers.
ir::Graph recognise_integer_products(const ir::Graph& graph, const QuantizedFilter& is_supported);

/// Makes an integer product quantise its own result, where the model does that next.
ir::Graph fuse_quantizing(const ir::Graph& graph);

/// `value / step` is rounded, and lies between `lowest` and `highest` before `zero_point` is added.
struct Quantizing {
  Value value;
  DType type;
  double step;
  double zero_point;
  double lowest;
  double highest;

  [[nodiscard]] float bound(double limit) const {
    return static_cast<float>(std::clamp(limit / step, lowest, highest));
  }
};

/// The quantisation that ends at the site, if it has one scale and one zero point, both known.
std::optional<Quantizing> read_quantizing(const Site& site);

/// Quantised values with one scale and one zero point, both known.
struct QuantizedTerm {
  Value quantized;
  double scale;
  double zero_point;
  bool has_one_user;
};

/// Reads `value` as such values, dequantised.
std::optional<QuantizedTerm> read_quantized_term(const Site& site, Value value);

}  // namespace syclone::passes
