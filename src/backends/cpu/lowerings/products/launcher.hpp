// Chooses among the CPU's kernels for a product: GEMM, GEMV and Winograd.
#pragma once

#include <optional>

#include "backends/cpu/conv/winograd.hpp"
#include "backends/cpu/lowerings/packing.hpp"
#include "ops/linalg/product.hpp"

namespace syclone::cpu {

/// The Winograd tiles that can compute a convolution, if any.
std::vector<WinogradTile> winograd_tiles(const ProductProblem& p);

class GemmLauncher final : public ops::ProductLauncher {
 public:
  GemmLauncher(Lowering& lowering, const ops::EpilogueSpec& epilogue);
  GemmLauncher(Lowering& lowering, const ops::EpilogueSpec& epilogue, Words words)
      : lowering_(lowering), epilogue_(epilogue), words_(words) {}

  [[nodiscard]] View rows(Emitter& emit, const View& view, bool is_image) const override;
  [[nodiscard]] std::string rows_name() const override;
  void launch(ProductProblem outline, const View& a, const ops::RightFactor& factor,
              const View& result) const override;

  /// The product with its right factor packed for `Gemm`. It lacks `a` and `c`.
  [[nodiscard]] ops::PendingProduct prepare(ProductProblem outline, const ops::RightFactor& factor,
                                            std::optional<DType> half = {}) const;

 private:
  struct Method;

  [[nodiscard]] std::optional<View> column_scales() const;

  /// The key under which something made of the right factor and those scales is prepared.
  [[nodiscard]] std::string scaled_name(const std::string& name) const;
  /// A weight that loses nothing in 16 bits is kept and read as those.
  [[nodiscard]] std::optional<DType> exact_half(const ops::RightFactor& factor) const;
  /// With `half`, panels of floats are narrowed to that type.
  [[nodiscard]] View packed(const ops::RightFactor& factor, std::optional<DType> half = {}) const;
  [[nodiscard]] std::vector<Method> list_methods(const ProductProblem& p,
                                                 const ops::RightFactor& factor) const;
  void launch_gemm(const ops::PendingProduct& product, const Blocking& blocking) const;

  Lowering& lowering_;
  ops::EpilogueSpec epilogue_;
  Words words_;
};

}  // namespace syclone::cpu
