#include "backends/gpu/primitives/panels.hpp"

#include <array>

#include "backends/gpu/kernels/entry.hpp"

namespace syclone::gpu {
namespace {

template <class T>
struct PivotTeam {
  [[nodiscard]] int rank() const { return item.thread(); }
  static int size() { return PivotPanel<T>::group_size; }
  void meet() const { item.barrier(); }

  [[nodiscard]] portable::Pivot<T> best(portable::Pivot<T> own) const {
    constexpr int side = 16;
    static_assert(side * side == PivotPanel<T>::group_size);
    auto* const all = item.local<portable::Pivot<T>>();
    all[rank()] = own;
    meet();
    if (rank() < side) {
      for (int other = 1; other < side; ++other) own.consider(all[other * side + rank()]);
      all[rank()] = own;
    }
    meet();
    for (int other = 0; other < side; ++other) own.consider(all[other]);
    return own;
  }

  const WorkItem& item;
};

}  // namespace

/// The columns stay unscaled until the end, which takes the square roots out of the chain of steps.
template <class T>
void run(const CholeskyPanel<T>& kernel, const WorkItem& item) {
  constexpr int width = CholeskyPanel<T>::width;
  const int thread = item.thread();
  const int part = static_cast<int>(item.group() % kernel.groups_per_matrix());
  const bool writes_corner = kernel.first == CholeskyPanel<T>::all_corners;
  const bool is_in_corner = thread < width;
  const int first = writes_corner ? part * width : kernel.first;
  const int row = first + thread + (is_in_corner ? 0 : part * CholeskyPanel<T>::group_rows);
  const bool exists = row < kernel.size && (is_in_corner || !writes_corner);
  T* const elements =
      kernel.matrices +
      (std::int64_t{item.group() / kernel.groups_per_matrix()} * kernel.size + (exists ? row : 0)) *
          kernel.size +
      first;
  T* const columns = item.local<T>();
  T* const scales = columns + width * width;

  // Past the matrix's end, the corner is an identity.
  std::array<T, width> own;
#pragma unroll
  for (int column = 0; column < width; ++column)
    own[column] = exists && column <= thread ? elements[column] : column == thread ? 1 : 0;
#pragma unroll
  for (int step = 0; step < width; ++step) {
    T* const column = columns + step * width;
    if (is_in_corner) column[thread] = own[step];
    item.barrier();
    const T factor = -own[step] * (1 / column[step]);
#pragma unroll
    for (int later = step + 1; later < width; ++later)
      own[later] = sycl::fma(factor, column[later], own[later]);
  }
  T root = 0;
  if (is_in_corner) {
    const T pivot = columns[thread * width + thread];
    if (!(pivot > 0)) raise_flag(kernel.fault_flag, kernel.fault);
    root = square_root(pivot);
    scales[thread] = 1 / root;
  }
  item.barrier();
  if (!exists || is_in_corner != writes_corner) return;
#pragma unroll
  for (int column = 0; column < width; ++column) {
    if (column <= thread) elements[column] = column == thread ? root : own[column] * scales[column];
  }
}

template <class T>
void run(const PivotPanel<T>& kernel, const WorkItem& item) {
  kernel.problem.factorize(item.group(), PivotTeam<T>{item});
}

namespace {
[[maybe_unused]] const bool has_panel_kernels =
    register_kernels(KernelList<CholeskyPanel<float>, CholeskyPanel<double>, PivotPanel<float>,
                                PivotPanel<double>>{});
}

}  // namespace syclone::gpu
