// Products of very few rows, which run at the speed of reading the weights.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/team.hpp"
#include "backends/gpu/kernels/tile.hpp"
#include "backends/gpu/products.hpp"

namespace syclone::gpu {
namespace {

/// This work-item's part of a dot product.
template <class T>
float multiply(const T* a, const T* b, std::uint32_t depth, const Team& team) {
  constexpr int width = vector_bytes / sizeof(T);
  constexpr int in_flight = 4;
  const std::uint32_t vectors = depth / width;
  float sum = 0;
#pragma nounroll
  for (std::uint32_t first = team.rank(); first < vectors; first += in_flight * team.size()) {
    std::array<Bits, in_flight> left;
    std::array<Bits, in_flight> right;
#pragma unroll
    for (int index = 0; index < in_flight; ++index) {
      const std::uint32_t vector = sycl::min(first + index * team.size(), vectors - 1);
      left[index] = reinterpret_cast<const Bits*>(a)[vector];
      right[index] = reinterpret_cast<const Bits*>(b)[vector];
    }
#pragma unroll
    for (int index = 0; index < in_flight; ++index) {
      const Floats<width> x = unpack<T>(left[index]);
      const Floats<width> y = unpack<T>(right[index]);
      float part = 0;
#pragma unroll
      for (int lane = 0; lane < width; ++lane) part = sycl::fma(x[lane], y[lane], part);
      sum += first + index * team.size() < vectors ? part : 0;
    }
  }
  return sum;
}

}  // namespace

void prefetch(const Gemv& gemv, const WorkItem& item) {
  prefetch_weights(gemv.problem, item, RowSchedule::group_size);
}

void run(const Gemv& gemv, const WorkItem& item) {
  const ProductProblem& p = gemv.problem;
  const Epilogue& epilogue = p.epilogue;
  const Team team(item, p.depth);
  team.for_each_row(gemv.size(), [&](std::uint32_t index, std::int64_t /*start*/) {
    index = gemv.size() - 1 - index;  // It is the start of b that is prefetched.
    const int row = gemv.rows.peel(index);
    const int column = gemv.columns.peel(index);
    const auto batch = static_cast<int>(index);
    const int position = batch * p.c_batch_stride + row * p.c_row_stride + column;
    const float bias =
        epilogue.bias != nullptr ? epilogue.bias[batch * p.bias_batch_stride + column] : 0;
    const float residual = epilogue.residual ? load_run<1>(epilogue.residual, position)[0] : 0;
    float sum = 0;
    visit_float(p.a.type, [&]<class T>(T) {
      sum = multiply(p.a.as<T>() + p.a_batch(batch) + row * p.a_row_stride,
                     p.b.as<T>() + p.b_batch(batch) + column * p.b_row_stride, p.depth, team);
    });
    sum = team.fold(Fn::add, sum) * epilogue.scale + bias + residual;
    if (team.rank() == 0) store_run(p.c, position, Floats<1>{{epilogue.activation(sum)}});
  });
}

namespace {
[[maybe_unused]] const bool has_gemv_kernels = register_kernels(KernelList<Gemv>{});
}

}  // namespace syclone::gpu
