// What matrix products and convolutions have in common: an epilogue, and a launcher of GEMMs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ir/gradient.hpp"
#include "ops/kernels/product.hpp"

namespace syclone::ops {

/// Says that a product's factors are 8-bit integers, which are summed exactly, or float8_e4m3fn
/// without zero points. It occurs only for a back end that lowers `IntegerProduct`. The factors are
/// followed by the left one's zero point, the right one's as an int32 for each column and, unless
/// the result is int32, a scale for each column.
struct Quantization {
  DType result = DType::int32;  ///< Or float32, or a type of 8 bits.
  std::int32_t result_zero_point = 0;
  bool is_symmetric = false;   ///< The right factor is int8, and its zero points are all 0.
  bool has_zero_point = true;  ///< That of the left factor may be other than 0.

  /// Large inputs seldom meet large weights: most inputs are near 0, or all weights share a scale.
  bool is_mild = false;
  QuantizedSum sum{};      ///< For a residual, if the result is quantised.
  float result_scale = 1;  ///< Comes last, before a result is rounded to float8.
};

/// The element-wise work that passes have folded into a product, in the order of the fields.
struct EpilogueSpec {
  std::optional<Quantization> quantization{};
  float scale = 1;

  /// An operand: a vector along the result's last axis. It is used only for a filter that changes
  /// from run to run, and only with `Preferences::scales_changing_filters`.
  bool has_column_scales = false;
  bool has_bias = false;      ///< An operand: a vector along the result's last axis.
  bool has_residual = false;  ///< An operand of the result's shape.
  Activation activation{};

  /// The position of the bias, or of what follows it.
  [[nodiscard]] std::size_t first_operand() const {
    if (!quantization) return has_column_scales ? 3 : 2;
    return quantization->result == DType::int32 ? 4 : 5;
  }
  [[nodiscard]] std::size_t operand_count() const {
    return first_operand() + (has_bias ? 1 : 0) + (has_residual ? 1 : 0);
  }
};

/// Operands: the two factors, then the epilogue's. The result's last axis comes from the right
/// factor.
struct Product : ir::Op {
  explicit Product(const EpilogueSpec& epilogue) : epilogue(epilogue) {}

  [[nodiscard]] virtual ir::OpPtr with(const EpilogueSpec& other) const = 0;
  [[nodiscard]] int factors() const override { return 2; }

  /// The axis of a right factor of this rank that becomes the result's last.
  [[nodiscard]] virtual std::int64_t column_axis(std::int64_t rank) const = 0;

  /// Whether GEMM kernels compute it, given a right factor of this shape.
  [[nodiscard]] virtual bool uses_gemm(const ir::Dims& /*right*/) const { return true; }

  EpilogueSpec epilogue;
};

/// A node's epilogue, ready to be bound.
class PendingEpilogue {
 public:
  /// With `float_type`, a residual of any other float type is converted to it.
  PendingEpilogue(Lowering& lowering, const EpilogueSpec& epilogue,
                  std::optional<DType> float_type = std::nullopt);
  /// A float32 bias and a residual, and nothing else.
  PendingEpilogue(std::optional<View> bias, std::optional<View> residual)
      : bias_(std::move(bias)), residual_(std::move(residual)) {}
  explicit PendingEpilogue(float scale) { epilogue_.scale = scale; }

  Epilogue operator()(Binder& bind) const;
  [[nodiscard]] const std::optional<View>& residual() const { return residual_; }
  [[nodiscard]] bool has_costly_activation() const {
    return epilogue_.activation.kind >= Activation::Kind::sigmoid;
  }

 private:
  EpilogueSpec epilogue_;
  std::optional<View> bias_;
  std::optional<View> residual_;
};

/// A product, ready to be bound. It lacks `a` or `c` if a fused kernel keeps that to itself.
struct PendingProduct {
  ProductProblem operator()(Binder& bind) const;

  ProductProblem outline;
  std::optional<View> a;
  View b;
  std::optional<View> c;
  PendingEpilogue epilogue;
};

/// How to read a node's operand as a product's right factor.
struct RightFactor {
  std::string name;  ///< Of this reading.

  /// Gives the shape [batch..., n, tap..., depth]. It must own what it captures.
  std::function<View(const View&)> arrange;
  std::int64_t tap_axes = 0;
  Extents batch{};                 ///< What the batch axes broadcast to.
  bool has_dense_columns = false;  ///< Its depth is contiguous as it lies.
  Recipe regroup{};                ///< If set, `read` applies it before `arrange`.
  std::size_t operand = 1;
  bool is_shared = false;  ///< It is only a part of the operand, which must therefore be kept.

  /// Unless zero, its elements are floats that change from run to run, and lie this far apart along
  /// its taps and depth.
  std::int64_t depth_stride = 0;

  [[nodiscard]] View read(Emitter& emit, const View& operand) const {
    return arrange(regroup ? regroup(emit, operand) : operand);
  }

  /// Fills in how `problem` finds its way through a prepared factor of `k_axes` axes after n.
  void describe(const View& prepared, std::int64_t k_axes, ProductProblem& problem) const;
};

/// Brings a product's factors into the form that a back end's kernels read, and launches those.
class ProductLauncher {
 public:
  /// The tuned launcher for the node that is being lowered, or else the portable one.
  static std::unique_ptr<ProductLauncher> make(Lowering& lowering, const EpilogueSpec& epilogue);

  virtual ~ProductLauncher() = default;

  /// Makes the last axis of a left factor contiguous and, if `is_image`, its rows evenly spaced.
  /// That axis may grow by zeros, or come to count groups of elements.
  [[nodiscard]] virtual View rows(Emitter& emit, const View& view, bool is_image) const = 0;

  /// Identifies what `rows` does.
  [[nodiscard]] virtual std::string rows_name() const { return "left factor"; }

  /// `outline` lacks the addresses, the epilogue and the right factor's strides.
  virtual void launch(ProductProblem outline, const View& a, const RightFactor& b,
                      const View& result) const = 0;

 protected:
  /// Makes `rows` of the right factor, and describes them in `outline`.
  View prepare_right(Lowering& lowering, const std::string& key, const RightFactor& factor,
                     ProductProblem& outline) const;
};

/// Whether back ends are asked for a launcher of a product with this result and right factor.
bool is_tunable(const EpilogueSpec& epilogue, DType result, const ir::Type& right);

extern Hook<std::unique_ptr<ProductLauncher>(Lowering&, const EpilogueSpec&)> tuned_launcher;

/// The names of problems, under which tuning caches know them.
std::string describe(const Window& window);
std::string describe(const ProductProblem& p, std::string_view factors);

inline Work work_of(const ProductProblem& p) { return {2.0 * p.batches * p.m * p.n * p.k()}; }

}  // namespace syclone::ops
