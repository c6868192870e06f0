// Products without local memory, for CPUs, whose caches serve instead. A work-item keeps a few rows
// of one panel in vector registers.
#include <array>
#include <cstdint>
#include <numbers>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/products.hpp"
#if !defined(__NVPTX__) && !defined(SYCLONE_AMD)

namespace syclone::gpu {
namespace {

constexpr int vector_lanes = 16;
using Vector = sycl::vec<float, vector_lanes>;

/// The first `count` lanes, and zeros.
Vector load(const float* from, int count) {
  Vector values{0.0F};
  if (count >= vector_lanes) {
    __builtin_memcpy(&values, from, sizeof(values));
  } else {
    for (int lane = 0; lane < count; ++lane) values[lane] = from[lane];
  }
  return values;
}

Vector activate(const Activation& activation, Vector x) {
  using Kind = Activation::Kind;
  if (activation.kind == Kind::clamp)
    return sycl::select(sycl::fmin(sycl::fmax(x, activation.lowest), activation.highest), x,
                        sycl::isnan(x));
  if (activation.kind == Kind::gelu)
    return x * 0.5F * (1.0F + sycl::erf(x * (std::numbers::sqrt2_v<float> / 2)));
  for (int lane = 0; activation.kind != Kind::none && lane < vector_lanes; ++lane)
    x[lane] = activation(x[lane]);
  return x;
}

/// Applies the epilogue to a tile of sums, and stores it.
template <int Rows, int Vectors>
void store_sums(const ProductProblem& p, int batch, int first_row, int first_column,
                const std::array<std::array<Vector, Vectors>, Rows>& sums) {
  const Epilogue& epilogue = p.epilogue;
#pragma nounroll
  for (int i = 0; i < sycl::min(Rows, p.m - first_row); ++i) {
#pragma nounroll
    for (int j = 0; j < Vectors && first_column + j * vector_lanes < p.n; ++j) {
      const int column = first_column + j * vector_lanes;
      const int count = p.n - column;
      const int position = batch * p.c_batch_stride + (first_row + i) * p.c_row_stride + column;
      Vector values = sums[i][j] * epilogue.scale;
      if (epilogue.bias != nullptr)
        values += load(epilogue.bias + batch * p.bias_batch_stride + column, count);
      if (epilogue.residual) values += load(epilogue.residual.as<float>() + position, count);
      values = activate(epilogue.activation, values);
      if (count >= vector_lanes) {
        __builtin_memcpy(p.c.as<float>() + position, &values, sizeof(values));
      } else {
        for (int lane = 0; lane < count; ++lane) p.c.as<float>()[position + lane] = values[lane];
      }
    }
  }
}

}  // namespace

template <int Rows, int Panel>
void run(const DirectGemm<Rows, Panel>& gemm, const WorkItem& item) {
  constexpr int vectors = Panel / vector_lanes;
  const ProductProblem& p = gemm.problem;
  std::uint32_t group = item.group();
  const int first_row = gemm.row_tiles.peel(group) * Rows;
  const int column = gemm.panels.peel(group) * Panel;
  const auto batch = static_cast<int>(group);

  const float* const a = p.a.as<float>() + p.a_batch(batch);
  const float* b = p.b.as<float>() + p.b_batch(batch) + std::int64_t{column} * p.k();
  std::array<Window::Point, Rows> origins{};
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    if (p.windowed) origins[i] = p.window.origin(sycl::min(first_row + i, p.m - 1));
  }

  using Sums = std::array<std::array<Vector, vectors>, Rows>;
  Sums sums{};
  for (int tap = 0; tap < p.window.taps(); ++tap) {
    std::array<const float*, Rows> left;
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const std::int64_t row = p.windowed ? p.window.pixel(origins[i], p.window.shift(tap))
                                          : sycl::min(first_row + i, p.m - 1);
      left[i] = row < 0 ? gemm.zeros : a + row * p.a_row_stride;
    }
#pragma unroll 2
    for (std::int64_t k = 0; k < p.depth; ++k, b += Panel) {
#pragma unroll
      for (int index = 0; index < Rows * vectors; ++index) {
        Vector& sum = sums[index / vectors][index % vectors];
        sum = sycl::fma(Vector(left[index / vectors][k]),
                        reinterpret_cast<const Vector*>(b)[index % vectors], sum);
      }
    }
  }

  Sums copy;  // The epilogue's loops would otherwise keep the sums out of registers.
#pragma unroll
  for (int index = 0; index < Rows * vectors; ++index)
    copy[index / vectors][index % vectors] = sums[index / vectors][index % vectors];
  store_sums<Rows, vectors>(p, batch, first_row, column, copy);
}

namespace {
[[maybe_unused]] const bool has_direct_kernels = register_kernels(KernelList<NarrowDirectGemm, WideDirectGemm>{});
}

}  // namespace syclone::gpu
#endif
