// Products on the tuned CPU kernels.
#pragma once

#include <optional>

#include "backends/cpu/conv/winograd.hpp"
#include "backends/cpu/lowerings/packing.hpp"
#include "ops/linalg/product.hpp"

namespace syclone::ops {

/// The tiles that can compute a convolution.
std::vector<cpu::WinogradTile> winograd_tiles(const ProductProblem& p);

class CpuLauncher final : public ProductLauncher {
 public:
  CpuLauncher(Lowering& lowering, const EpilogueSpec& epilogue);
  CpuLauncher(Lowering& lowering, const EpilogueSpec& epilogue, cpu::Words words)
      : lowering_(lowering), epilogue_(epilogue), words_(words) {}

  [[nodiscard]] KernelFamily kernels() const override { return KernelFamily::cpu; }
  [[nodiscard]] View rows(Emitter& emit, const View& view,
                              bool is_image) const override;
  [[nodiscard]] std::string rows_name() const override;
  void launch(ProductProblem outline, const View& a, const RightFactor& factor,
              const View& result) const override;

  /// For `cpu::Gemm`, with the right factor packed.
  [[nodiscard]] PendingProduct prepare(ProductProblem outline, const RightFactor& factor) const;

 private:
  struct Method;

  [[nodiscard]] std::optional<View> column_scales() const;

  /// The key under which something made of the right factor and those scales is prepared.
  [[nodiscard]] std::string scaled_name(const std::string& name) const;
  [[nodiscard]] View packed(const RightFactor& factor) const;
  [[nodiscard]] std::vector<Method> list_methods(const ProductProblem& p,
                                                 const RightFactor& factor) const;
  void launch_gemm(const PendingProduct& product, const cpu::Blocking& blocking) const;

  Lowering& lowering_;
  EpilogueSpec epilogue_;
  cpu::Words words_;
};

}  // namespace syclone::ops
