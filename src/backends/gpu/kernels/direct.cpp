// Products without local memory, for CPUs, whose caches serve instead. A work-item keeps a few rows
// of one panel in vector registers.
#include <array>
#include <cstdint>
#include <numbers>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/products.hpp"
#ifndef __NVPTX__

namespace syclone::gpu {
namespace {

constexpr int rows = DirectGemm::rows;
constexpr int panel = DirectGemm::panel;
using Vector = sycl::vec<float, panel>;

/// The first `count` lanes, and zeros.
Vector load(const float* from, int count) {
  Vector values{0.0F};
  if (count == panel) {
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
  for (int lane = 0; activation.kind != Kind::none && lane < panel; ++lane)
    x[lane] = activation(x[lane]);
  return x;
}

}  // namespace

void run(const DirectGemm& gemm, const WorkItem& item) {
  const ProductProblem& p = gemm.problem;
  std::uint32_t group = item.group();
  const int first_row = gemm.row_tiles.peel(group) * rows;
  const int column = gemm.panels.peel(group) * panel;
  const auto batch = static_cast<int>(group);

  const float* const a = p.a.as<float>() + p.a_batch(batch);
  const float* b = p.b.as<float>() + p.b_batch(batch) + std::int64_t{column} * p.k();
  std::array<Window::Point, rows> origins{};
#pragma unroll
  for (int i = 0; i < rows; ++i) {
    if (p.windowed) origins[i] = p.window.origin(sycl::min(first_row + i, p.m - 1));
  }

  std::array<Vector, rows> sums{};
  for (int tap = 0; tap < p.window.taps(); ++tap) {
    std::array<const float*, rows> left;
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      const std::int64_t row = p.windowed ? p.window.pixel(origins[i], p.window.shift(tap))
                                          : sycl::min(first_row + i, p.m - 1);
      left[i] = row < 0 ? gemm.zeros : a + row * p.a_row_stride;
    }
#pragma unroll 2
    for (std::int64_t k = 0; k < p.depth; ++k, b += panel) {
      const Vector right = *reinterpret_cast<const Vector*>(b);
#pragma unroll
      for (int i = 0; i < rows; ++i) sums[i] = sycl::fma(Vector(left[i][k]), right, sums[i]);
    }
  }

  const Epilogue& epilogue = p.epilogue;
  const int count = sycl::min(panel, p.n - column);
  const Vector bias = epilogue.bias != nullptr
                          ? load(epilogue.bias + batch * p.bias_batch_stride + column, count)
                          : Vector{0.0F};
#pragma unroll
  for (int i = 0; i < rows; ++i) {
    if (first_row + i >= p.m) break;
    const int position = batch * p.c_batch_stride + (first_row + i) * p.c_row_stride + column;
    Vector values = sums[i] * epilogue.scale + bias;
    if (epilogue.residual) values += load(epilogue.residual.as<float>() + position, count);
    values = activate(epilogue.activation, values);
    if (count == panel) {
      __builtin_memcpy(p.c.as<float>() + position, &values, sizeof(values));
    } else {
      for (int lane = 0; lane < count; ++lane) p.c.as<float>()[position + lane] = values[lane];
    }
  }
}

namespace {
[[maybe_unused]] const bool has_direct_kernels = register_kernels(KernelList<DirectGemm>{});
}

}  // namespace syclone::gpu
#endif
