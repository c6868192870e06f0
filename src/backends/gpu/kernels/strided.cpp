#include "backends/gpu/strided.hpp"

#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"

namespace syclone::gpu {
namespace {

/// Copies the start of `from`, which is [depth, width], into a slice. Neighbouring work-items read
/// neighbouring elements.
template <class T>
void load_slice(StridedMatrix<const T> from, int depth, int width, T* to, int thread) {
  using Kernel = StridedProduct<T>;
  constexpr int group_size = Kernel::group_side * Kernel::group_side;
  const bool runs_along_k = from.row_stride == 1;
#pragma unroll
  for (int first = 0; first < Kernel::slice * Kernel::side; first += group_size) {
    const int index = first + thread;
    const int k = runs_along_k ? index % Kernel::slice : index / Kernel::side;
    const int place = runs_along_k ? index / Kernel::slice : index % Kernel::side;
    to[k * Kernel::pitch + place] = k < depth && place < width ? from(k, place) : 0;
  }
}

}  // namespace

template <class T>
void run(const StridedProduct<T>& kernel, const WorkItem& item) {
  using Kernel = StridedProduct<T>;
  constexpr int step = Kernel::group_side;
  constexpr int share = Kernel::side / step;
  const StridedProblem<T>& p = kernel.problem;
  const std::uint32_t across = ceil_div(p.n, Kernel::side);
  const std::uint32_t down = ceil_div(p.m, Kernel::side);
  const int left = static_cast<int>(item.group() % across) * Kernel::side;
  const int top = static_cast<int>(item.group() / across % down) * Kernel::side;
  const std::uint32_t batch = item.group() / across / down;
  if (p.is_lower && left > top) return;

  const auto a = p.a[batch].from(top, 0);
  const StridedMatrix<const T> turned{a.data, a.column_stride, a.row_stride};
  const auto b = p.b[batch].from(0, left);
  T* const a_slice = item.local<T>();
  T* const b_slice = a_slice + Kernel::slice * Kernel::pitch;
  const int row = item.thread() / step;
  const int column = item.thread() % step;
  std::array<std::array<T, share>, share> sums{};
  for (int first = 0; first < p.depth; first += Kernel::slice) {
    load_slice(turned.from(first, 0), p.depth - first, p.m - top, a_slice, item.thread());
    load_slice(b.from(first, 0), p.depth - first, p.n - left, b_slice, item.thread());
    item.barrier();
#pragma unroll 4
    for (int k = 0; k < Kernel::slice; ++k) {
#pragma unroll
      for (int i = 0; i < share; ++i) {
#pragma unroll
        for (int j = 0; j < share; ++j)
          sums[i][j] = sycl::fma(a_slice[k * Kernel::pitch + row + i * step],
                                 b_slice[k * Kernel::pitch + column + j * step], sums[i][j]);
      }
    }
    item.barrier();
  }

  const auto c = p.c[batch];
#pragma unroll
  for (int i = 0; i < share; ++i) {
#pragma unroll
    for (int j = 0; j < share; ++j) {
      if (row + i * step >= p.m - top || column + j * step >= p.n - left) continue;
      T& result = c(top + row + i * step, left + column + j * step);
      result = p.scale * sums[i][j] + (p.accumulates ? result : 0);
    }
  }
}

namespace {
[[maybe_unused]] const bool has_strided_kernels =
    register_kernels(KernelList<StridedProduct<float>, StridedProduct<double>>{});
}

}  // namespace syclone::gpu
