// How the GPU's launcher chooses among GEMM kernels, and how a vendor adds its own.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/linalg/product.hpp"
#include "ops/linalg/quantized_weights.hpp"

namespace syclone::gpu {

/// One way to compute a product.
class GemmMethod {
 public:
  virtual ~GemmMethod() = default;

  /// Tuning caches store it.
  [[nodiscard]] virtual std::string name() const = 0;
  virtual void launch(Emitter& emit, const ops::PendingProduct& product) const = 0;
};

/// The likely fastest comes first.
using GemmMethods = std::vector<std::shared_ptr<const GemmMethod>>;

struct VendorGemms {
  GemmMethods methods;
  bool streams = false;       ///< The first is made for few rows, and beats `Gemv`.
  bool is_preferred = false;  ///< The first is likely to beat `tiled_gemms` too.
};

/// What a product is beside its `PendingProduct`.
struct ProductTraits {
  bool has_fixed_weights = false;  ///< No launch of the plan writes b.
  /// As in `ops::Projection`. Then c has half of the n columns, and there is no residual.
  Activation::Kind gate = Activation::Kind::none;
};

/// Launches a product whose factors lie as `Gemm` needs them. With a gate, it does nothing and
/// gives false unless a vendor's kernel can apply that.
bool launch_product(Emitter& emit, const ops::PendingProduct& product, const ProductTraits& traits,
                    bool allows_tf32);

/// Launches a product of very few rows. `weights` stand for b if they are given.
void launch_gemv(Emitter& emit, const ops::PendingProduct& product, const ProductTraits& traits,
                 const std::optional<ops::PendingWeights>& weights = {},
                 const std::optional<View>& norm_scale = {}, float epsilon = 0);

/// The tiles that take any product with factors of a type.
extern Hook<std::optional<GemmMethods>(const ProductProblem&, DType, bool allows_tf32,
                                       const ProductTraits&, const Target&)>
    tiled_gemms;

/// Asked for products that may use the matrix unit. Their factors lie as `Gemm` needs them. The
/// last step of a tap may read the next group's channels, and multiply them by zeros. If the rows
/// of c are aligned, the last vector of each may be stored whole.
extern Hook<std::optional<VendorGemms>(const ops::PendingProduct&, const ProductTraits&,
                                       const Target&)>
    vendor_gemms;

/// Asked for a `MatMul` before its factors are rearranged.
extern Hook<std::optional<View>(Lowering&, const ops::EpilogueSpec&)> vendor_matmul;

inline bool uses_matrix_unit(const Target& target, DType type, bool allows_tf32) {
  return target.has_matrix_unit(type) && (is_half(type) || allows_tf32);
}

}  // namespace syclone::gpu
