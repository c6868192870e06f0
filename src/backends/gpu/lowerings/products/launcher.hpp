// How a vendor adds its own GEMM kernels to those that the GPU's launcher chooses from.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/linalg/product.hpp"

namespace syclone::gpu {

/// One way to compute a product on a matrix unit.
class VendorGemm {
 public:
  virtual ~VendorGemm() = default;

  /// Tuning caches store it.
  [[nodiscard]] virtual std::string name() const = 0;
  virtual void launch(Emitter& emit, const ops::PendingProduct& product) const = 0;
};

struct VendorGemms {
  std::vector<std::shared_ptr<const VendorGemm>> methods;  ///< The likely fastest comes first.
  bool streams = false;       ///< The first is made for few rows, and beats `Gemv`.
  bool is_preferred = false;  ///< The first is likely to beat the tiles for any GPU too.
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

template <class TileShape>
std::int64_t count_tiles(const ProductProblem& p) {
  return std::int64_t{p.batches} * ceil_div(p.m, TileShape::rows) *
         ceil_div(p.n, TileShape::columns);
}

}  // namespace syclone::gpu
