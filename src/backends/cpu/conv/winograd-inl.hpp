// What Winograd's kernels know of their tiles. Included once per instruction set.
#if defined(SYCLONE_CPU_WINOGRAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SYCLONE_CPU_WINOGRAD_INL
#undef SYCLONE_CPU_WINOGRAD_INL
#else
#define SYCLONE_CPU_WINOGRAD_INL
#endif

#include "backends/cpu/conv/winograd.hpp"
#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {

/// Where one tile lies.
class Patch {
 public:
  Patch(const Winograd& kernel, std::uint32_t tile) : p_(kernel.direct.problem) {
    const int outputs = kernel.tile.outputs;
    x_ = kernel.tiles_across.peel(tile) * outputs;
    y_ = kernel.tiles_down.peel(tile) * outputs;
    image_ = tile;
    down = std::min(outputs, p_.window.y.output.value() - y_);
    across = std::min(outputs, p_.window.x.output.value() - x_);
  }

  /// The channels of the tile's input pixel, which are zeros in the padding.
  [[nodiscard]] const float* input(int y, int x) const {
    const int row = top() + y;
    const int column = left() + x;
    const Window& w = p_.window;
    if (!w.y.contains(row) || !w.x.contains(column)) return zeros();
    return p_.a.as<float>() + ((image_ * w.y.input + row) * w.x.input + column) * p_.a_row_stride;
  }

  /// The product's row for the first output of a line.
  [[nodiscard]] std::int64_t output_row(int y) const {
    return (image_ * p_.window.y.output.value() + y_ + y) * p_.window.x.output.value() + x_;
  }

  /// Of its first input pixel in the image.
  [[nodiscard]] int top() const { return y_ - p_.window.y.pad_before; }
  [[nodiscard]] int left() const { return x_ - p_.window.x.pad_before; }

  /// How many of its outputs exist.
  int down;
  int across;

 private:
  const ProductProblem& p_;
  std::int64_t image_;
  int y_;
  int x_;
};

/// Whether the transforms would spoil some output of a tile, whose inputs' squares sum to `energy`.
/// They mix all inputs into every output, so its error follows the whole tile's magnitude, and not
/// that of its own window.
bool has_outlier(const Winograd& kernel, const Patch& patch, float energy);

/// Computes some channels of a tile's outputs as the plain product does.
void convolve_directly(const Winograd& kernel, const Patch& patch, int column, int columns);

/// Adds a tile's terms to one output channel's [tap][input] of the filter's gradient.
void correlate_directly(const Winograd& kernel, const Patch& patch, const float* seeds,
                        float* gradient);

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
