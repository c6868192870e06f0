// Products without local memory, as a CPU's caches serve instead. A few rows of one panel at a time
// are summed in vector registers.
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "backends/gpu/direct/kernels/vector.hpp"

namespace syclone::gpu {
namespace {

/// Calls `body` with the activation as a function of vectors.
template <class Body>
void visit_activation(const Activation& activation, const Body& body) {
  using Kind = Activation::Kind;
  if (activation.kind <= Kind::clamp) {
    const bool clamps = activation.kind == Kind::clamp;
    return body([lowest = Vector(clamps ? activation.lowest : -HUGE_VALF),
                 highest = Vector(clamps ? activation.highest : HUGE_VALF)](Vector x) {
      x = sycl::select(x, lowest, x < lowest);
      return sycl::select(x, highest, x > highest);
    });
  }
  if (activation.kind == Kind::gelu) {
    return body([](Vector x) {
      return x * 0.5F * (1.0F + sycl::erf(x * (std::numbers::sqrt2_v<float> / 2)));
    });
  }
  if (activation.kind == Kind::silu)
    return body([](Vector x) { return x / (1.0F + sycl::exp(-x)); });
  body([&](Vector x) {
#pragma nounroll
    for (int lane = 0; lane < direct_lanes; ++lane) x[lane] = activation(x[lane]);
    return x;
  });
}

template <int Rows, int Panel>
class DirectTile {
 public:
  DirectTile(const DirectGemm<Rows, Panel>& gemm, int batch, int first_row)
      : p_(gemm.problem),
        zeros_(gemm.zeros),
        batch_(batch),
        first_row_(first_row),
        a_(p_.a.as<float>() + p_.a_batch(batch)),
        b_(p_.b.as<float>() + p_.b_batch(batch)) {
    for (int i = 0; p_.windowed && i < Rows; ++i) origins_[i] = p_.window.origin(row(i));
  }

  void compute(int column) {
    multiply(b_ + std::int64_t{column} * p_.k());
    visit_activation(p_.epilogue.activation,
                     [&](const auto& activate) { store(column, activate); });
  }

 private:
  static constexpr int vectors = Panel / direct_lanes;
  using Sums = std::array<std::array<Vector, vectors>, Rows>;

  /// The last row stands in for those past it.
  [[nodiscard]] int row(int i) const { return sycl::min(first_row_ + i, p_.m - 1); }

  void multiply(const float* b) {
    Sums sums{};  // Unlike the member, which loops index, these stay in registers.
    for (int tap = 0; tap < p_.window.taps(); ++tap) {
      const Window::Point shift = p_.window.shift(tap);
      std::array<const float*, Rows> left;
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const std::int64_t pixel = p_.windowed ? p_.window.pixel(origins_[i], shift) : row(i);
        left[i] = pixel < 0 ? zeros_ : a_ + pixel * p_.a_row_stride;
      }
#pragma unroll 2
      for (std::int64_t k = 0; k < p_.depth; ++k, b += Panel) {
#pragma unroll
        for (int index = 0; index < Rows * vectors; ++index) {
          Vector& sum = sums[index / vectors][index % vectors];
          sum = sycl::fma(Vector(left[index / vectors][k]),
                          reinterpret_cast<const Vector*>(b)[index % vectors], sum);
        }
      }
    }
#pragma unroll
    for (int index = 0; index < Rows * vectors; ++index)
      sums_[index / vectors][index % vectors] = sums[index / vectors][index % vectors];
  }

  template <class Activate>
  void store(int first_column, const Activate& activate) const {
    const Epilogue epilogue = p_.epilogue;
    const int rows = sycl::min(Rows, p_.m - first_row_);
    const std::int64_t stride = p_.c_row_stride;
    for (int j = 0; j < vectors && first_column + j * direct_lanes < p_.n; ++j) {
      const int column = first_column + j * direct_lanes;
      const int count = p_.n - column;
      const std::int64_t corner = batch_ * p_.c_batch_stride + first_row_ * stride + column;
      const Vector bias =
          epilogue.bias != nullptr
              ? load_vector(epilogue.bias + batch_ * p_.bias_batch_stride + column, count)
              : Vector(0.0F);
      float* const c = p_.c.as<float>() + corner;
#pragma nounroll
      for (int i = 0; i < rows; ++i) {
        Vector values = sums_[i][j] * epilogue.scale + bias;
        if (epilogue.residual)
          values += load_vector(epilogue.residual.as<float>() + corner + i * stride, count);
        store_vector(c + i * stride, activate(values), count);
      }
    }
  }

  const ProductProblem& p_;
  const float* zeros_;
  int batch_;
  int first_row_;
  const float* a_;
  const float* b_;
  std::array<Window::Point, Rows> origins_{};
  Sums sums_;
};

}  // namespace

template <int Rows, int Panel>
void run(const DirectGemm<Rows, Panel>& gemm, const WorkItem& item) {
  std::uint32_t batch = item.group();
  const int first_row = gemm.row_blocks.peel(batch) * gemm.block_rows;
  const int first_column = gemm.column_blocks.peel(batch) * gemm.block_columns;
  const int rows = sycl::min(gemm.block_rows, gemm.problem.m - first_row);
  const int columns = sycl::min(gemm.block_columns, gemm.problem.n - first_column);
  for (int row = 0; row < rows; row += Rows) {
    DirectTile<Rows, Panel> tile(gemm, static_cast<int>(batch), first_row + row);
    for (int column = 0; column < columns; column += Panel) tile.compute(first_column + column);
  }
}

namespace {
[[maybe_unused]] const bool has_direct_gemms =
    register_kernels(KernelList<NarrowDirectGemm, WideDirectGemm>{});
}

}  // namespace syclone::gpu
