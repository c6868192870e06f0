#include "backends/cpu/products/strided.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "backends/cpu/products/gemm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/strided.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int panel_of = tile_vectors * lanes_of<T>;

/// A part of a product, with the fields of `StridedProblem`.
template <class T>
struct Part {
  StridedMatrix<const T> a;
  StridedMatrix<const T> b;
  StridedMatrix<T> c;
  int m;
  int n;
  int depth;
  T scale;
  bool accumulates;

  [[nodiscard]] Part columns(int first, int most) const {
    return {a,     b.from(0, first), c.from(0, first), m, std::min(most, n - first), depth,
            scale, accumulates};
  }
  [[nodiscard]] Part steps(int first, int most) const {
    return {
        a.from(0, first),        b.from(first, 0), c, m, n, std::min(most, depth - first), scale,
        accumulates || first > 0};
  }
};

template <class T>
struct Workspace {
  using Kernel = StridedProduct<T>;
  static constexpr int a_pitch = Kernel::block_rows + 16;

  std::array<T, Kernel::packed_size> b;
  std::array<T, std::size_t{a_pitch} * Kernel::block_depth> a;
};

/// The rows of b are contiguous, and can be read up to whole vectors.
template <class T, int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Part<T>& part) {
  constexpr hn::ScalableTag<T> d;
  constexpr int width = lanes_of<T>;
  std::array<hn::Vec<decltype(d)>, std::size_t{Rows} * Vectors> sums;
  const auto for_each_sum = [&](const auto& body) SYCLONE_INLINE_LAMBDA {
    HWY_UNROLL(24)
    for (int index = 0; index < Rows * Vectors; ++index)
      body(sums[index], index / Vectors, index % Vectors * width);
  };
  for_each_sum([&](auto& sum, int row, int column) SYCLONE_INLINE_LAMBDA {
    sum = hn::Zero(d);
    __builtin_prefetch(part.c.data + row * part.c.row_stride + column, 1);
  });
  const T* a = part.a.data;
  const T* b = part.b.data;
  for (int k = part.depth; k > 0; --k, a += part.a.column_stride, b += part.b.row_stride) {
    for_each_sum([&](auto& sum, int row, int column) SYCLONE_INLINE_LAMBDA {
      accumulate(sum, hn::Set(d, a[row * part.a.row_stride]), load(b + column));
    });
  }
  const Part<T> kept = part;  // Stores to c could change `part`, for all the compiler knows.
  for_each_sum([&](auto& sum, int row, int column) SYCLONE_INLINE_LAMBDA {
    T* const to = kept.c.data + row * kept.c.row_stride + column;
    const int count = column < (Vectors - 1) * width ? width : kept.n - column;
    store(hn::MulAdd(sum, hn::Set(d, kept.scale), kept.accumulates ? load(to, count) : hn::Zero(d)),
          to, count);
  });
}

template <class T>
HWY_INLINE void multiply_tile(const Part<T>& part) {
  static constexpr auto tiles = []<int... Index>(std::integer_sequence<int, Index...>) {
    return std::array{&multiply_tile<T, Index / tile_vectors + 1, Index % tile_vectors + 1>...};
  }(std::make_integer_sequence<int, tile_rows * tile_vectors>());
  tiles[(part.m - 1) * tile_vectors + (part.n - 1) / lanes_of<T>](part);
}

/// Lays b out as panels of [depth][panel], with zeros past its last column.
template <class T>
void pack(const Part<T>& part, T* to) {
  constexpr int width = panel_of<T>;
  const StridedMatrix<const T> b = part.b;
  const int depth = part.depth;
  for (int first = 0; first < part.n; first += width, to += depth * width) {
    const int columns = std::min(width, part.n - first);
    if (columns < width) std::fill_n(to, depth * width, T{0});
    for (std::int64_t k = 0; k < depth; ++k) {
      const T* const from = &b(k, first);
      if (b.column_stride == 1 && columns == width) {
        HWY_UNROLL(4)
        for (int lane = 0; lane < width; lane += lanes_of<T>)
          store(load(from + lane), to + k * width + lane);
      } else {
        for (int column = 0; column < columns; ++column)
          to[k * width + column] = from[column * b.column_stride];
      }
    }
  }
}

/// `above` is how far the first column lies to the right of the diagonal, if only c's lower
/// triangle matters.
template <class T>
void multiply_packed(Part<T> part, std::int64_t above) {
  auto& workspace = *scratch<Workspace<T>>();
  pack(part, workspace.b.data());
  if (part.a.row_stride == 1 && part.m > tile_rows) {
    // A strip would touch a line of its own at each step.
    for (int k = 0; k < part.depth; ++k)
      std::copy_n(&part.a(0, k), part.m, &workspace.a[k * Workspace<T>::a_pitch]);
    part.a = {workspace.a.data(), 1, Workspace<T>::a_pitch};
  }
  for (int row = 0; row < part.m; row += tile_rows) {
    Part<T> tile = part;
    tile.a = part.a.from(row, 0);
    tile.m = std::min(tile_rows, part.m - row);
    for (int column = 0; column < part.n && above + column < row + tile_rows;
         column += panel_of<T>) {
      tile.b = {&workspace.b[column * part.depth], panel_of<T>, 1};
      tile.c = part.c.from(row, column);
      tile.n = std::min(panel_of<T>, part.n - column);
      multiply_tile(tile);
    }
  }
}

/// A few rows times a b whose rows are contiguous, and are read as several long runs.
template <class T>
void stream_rows(const Part<T>& whole) {
  constexpr int runs = 8;
  const int even = whole.n / lanes_of<T> * lanes_of<T>;
  for (int k = 0; k < whole.depth; k += runs) {
    const Part<T> part = whole.steps(k, runs);
    for (int column = 0; column < even; column += panel_of<T>)
      multiply_tile(part.columns(column, std::min(panel_of<T>, even - column)));
  }
  for (int k = 0; even < whole.n && k < whole.depth; k += StridedProduct<T>::block_depth)
    multiply_packed(whole.columns(even, lanes_of<T>).steps(k, StridedProduct<T>::block_depth),
                    -max_elements);
}

/// A few rows times a b whose columns are contiguous, as are the rows of a.
template <class T, int Rows>
HWY_NOINLINE void stream_columns(const Part<T>& part) {
  constexpr hn::ScalableTag<T> d;
  constexpr int runs = 4;
  for (int first = 0; first < part.n; first += runs) {
    std::array<const T*, runs> columns;
    for (int run = 0; run < runs; ++run)
      columns[run] = &part.b(0, std::min(first + run, part.n - 1));
    std::array<hn::Vec<decltype(d)>, std::size_t{Rows} * runs> sums;
    HWY_UNROLL(16)
    for (auto& sum : sums) sum = hn::Zero(d);
    for_each_vector<T>(part.depth, [&](std::int64_t k, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      HWY_UNROLL(16)
      for (int index = 0; index < Rows * runs; ++index)
        sums[index] = hn::MulAdd(load(&part.a(index / runs, 0) + k, count),
                                 load(columns[index % runs] + k, count), sums[index]);
    });
    HWY_UNROLL(16)
    for (int index = 0; index < Rows * runs; ++index) {
      if (first + index % runs >= part.n) continue;
      T& result = part.c(index / runs, first + index % runs);
      result = part.scale * hn::ReduceSum(d, sums[index]) + (part.accumulates ? result : 0);
    }
  }
}

template <class T>
void stream_columns(const Part<T>& whole) {
  constexpr int few_rows = StridedProblem<T>::few_rows;
  constexpr int most_steps = StridedProduct<T>::packed_size / few_rows;
  for (int k = 0; k < whole.depth; k += most_steps) {
    Part<T> part = whole.steps(k, most_steps);
    if (part.a.column_stride != 1) {
      const StridedMatrix<T> dense{scratch<Workspace<T>>()->b.data(), part.depth, 1};
      for (int row = 0; row < part.m; ++row) {
        for (int step = 0; step < part.depth; ++step) dense(row, step) = part.a(row, step);
      }
      part.a = {dense.data, part.depth, 1};
    }
    std::array{stream_columns<T, 1>, stream_columns<T, 2>, stream_columns<T, 3>,
               stream_columns<T, few_rows>}[part.m - 1](part);
  }
}

template <class T>
void run_strided(const StridedProduct<T>& kernel, std::int64_t task) {
  using Kernel = StridedProduct<T>;
  const StridedProblem<T>& p = kernel.problem;
  const Share columns(task % kernel.column_blocks, kernel.column_blocks, p.n, Kernel::column_unit);
  task /= kernel.column_blocks;
  const Share rows(task % kernel.row_blocks, kernel.row_blocks, p.m, tile_rows);
  const auto batch = static_cast<std::uint32_t>(task / kernel.row_blocks);
  const std::int64_t above = p.is_lower ? columns.first - rows.first : -max_elements;
  if (above >= rows.size) return;
  const Part<T> part{p.a[batch].from(rows.first, 0),
                     p.b[batch].from(0, columns.first),
                     p.c[batch].from(rows.first, columns.first),
                     rows.size,
                     columns.size,
                     p.depth,
                     p.scale,
                     p.accumulates};
  if (p.m <= p.few_rows && part.b.row_stride == 1) return stream_columns(part);
  if (p.m <= p.few_rows && part.b.column_stride == 1) return stream_rows(part);
  const int width = Kernel::packed_size / std::min(p.depth, Kernel::block_depth) /
                    Kernel::column_unit * Kernel::column_unit;
  for (int column = 0; column < part.n; column += width) {
    for (int k = 0; k < p.depth; k += Kernel::block_depth)
      multiply_packed(part.columns(column, width).steps(k, Kernel::block_depth), above + column);
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

template <class T>
StridedProduct<T>::StridedProduct(const StridedProblem<T>& problem, int threads)
    : problem(problem), row_blocks(ceil_div(problem.m, block_rows)), column_blocks(1) {
  constexpr double min_task_work = 1 << 18;
  constexpr int min_rows = 16 * tile_rows;
  const StridedProblem<T>& p = problem;
  // Reading an element of b costs as much as several rows' work on it.
  const double work = 1.0 * p.batches * std::max(p.m, 8) * p.n * std::max(p.depth, 8);
  const int per_thread = p.m <= p.few_rows ? 1 : p.is_lower ? 8 : 2;
  const auto wanted =
      std::min<double>(threads > 1 ? per_thread * threads : 1, work / min_task_work);
  while (static_cast<double>(tasks()) < wanted) {
    if (p.m / row_blocks >= 2 * min_rows) {
      row_blocks *= 2;
    } else if (column_blocks < p.n / column_unit) {
      ++column_blocks;
    } else if (p.m / row_blocks >= 4 * tile_rows) {
      ++row_blocks;
    } else {
      break;
    }
  }
}

template <class T>
void StridedProduct<T>::run(std::int64_t task) const {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(run_strided<T>)(*this, task);
}

template struct StridedProduct<float>;
template struct StridedProduct<double>;

}  // namespace syclone::cpu
#endif
