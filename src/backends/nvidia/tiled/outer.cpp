// Sums of outer products. Neither factor is transposed in memory: the multipliers read them across.
#include <array>
#include <cstdint>
#include <type_traits>

#include "backends/nvidia/tiled/matrix_unit.hpp"

namespace syclone::gpu {
namespace {

constexpr int side = Outer<float, false>::side;

/// A work-item has 16 rows of 8 sums, in quads that lie apart so that neighbours read neighbours.
template <class T>
class FmaOuter {
 public:
  explicit FmaOuter(int thread) : row_(thread / 16 * quad), column_(thread % 16 * quad) {}

  template <class Meanwhile>
  void multiply(const Chunk* a, const Chunk* b, const Meanwhile& meanwhile) {
    meanwhile();
#pragma nounroll
    for (int k = 0; k < step_rows; ++k) {
      const std::array right{read(b, k, column_), read(b, k, column_ + side / 2)};
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        const Quad left = read(a, k, row_ + part * side / 4);
#pragma unroll
        for (int index = 0; index < quad * 2 * quad; ++index) {
          float& sum = sums_[part * quad + index / 8][index % 8];
          sum = sycl::fma(left[index / 8], right[index % 8 / quad][index % quad], sum);
        }
      }
    }
  }

  /// Calls `body(row, column, first, second)` for each pair of neighbours in a row.
  template <class Body>
  void for_each_pair(const Body& body) const {
#pragma unroll
    for (int index = 0; index < 16 * 8; index += 2) {
      const int i = index / 8;
      const int j = index % 8;
      body(row_ + i / quad * side / 4 + i % quad, column_ + j / quad * side / 2 + j % quad,
           sums_[i][j], sums_[i][j + 1]);
    }
  }

 private:
  static constexpr int step_rows = Outer<T, false>::step_rows;
  static constexpr int width = vector_bytes / sizeof(T);

  static Quad read(const Chunk* factor, int k, int column) {
    return load_run<quad>(
        reinterpret_cast<const T*>(factor + in_panels<step_rows>(k, column / width)) +
        column % width);
  }

  int row_;
  int column_;
  std::array<std::array<float, 8>, 16> sums_{};
};

}  // namespace

template <class T, bool TensorCores>
void run(const Outer<T, TensorCores>& kernel, const WorkItem& item) {
  using Kernel = Outer<T, TensorCores>;
  constexpr int width = vector_bytes / sizeof(T);
  constexpr int chunks = side / width;
  constexpr int row_gap = Kernel::group_size / chunks;
  constexpr int factor_chunks = Kernel::factor_bytes / vector_bytes;
  const OuterProblem& p = kernel.problem;

  std::uint32_t split = item.group();
  const int first_column = kernel.column_tiles.peel(split) * side;
  const int first_row = kernel.row_tiles.peel(split) * side;
  const std::int64_t matrix = split;
  const int batch = kernel.batches.peel(split);
  const int first = static_cast<int>(split) * p.split_rows;
  const int rows = sycl::min(p.split_rows, p.rows - first);

  // A work-item copies the same chunk of every `row_gap`th row, and so has one tap.
  const int chunk = item.thread() % chunks;
  const bool has_a = first_row + chunk * width < p.m;
  const bool has_b = first_column + chunk * width < p.columns();
  std::uint32_t tap = has_b ? first_column + chunk * width : 0;
  const T* const b = p.b.as<T>() + p.b_batch(batch) + kernel.channels.peel(tap);
  const T* const a = p.a.as<T>() + p.a_batch(batch) + (has_a ? first_row + chunk * width : 0);
  const Window::Point shift = p.window.shift(tap);

  const auto stage = [&](int step) {
    return item.local_memory +
           static_cast<std::uint32_t>(step) % Kernel::stages * 2 * factor_chunks;
  };
  const int steps = ceil_div(rows, Kernel::step_rows);
  const auto load = [&](int step) {
    if (step < steps) {
#pragma unroll
      for (int i = 0; i < Kernel::step_rows / row_gap; ++i) {
        const int line = item.thread() / chunks + i * row_gap;
        const bool exists = step * Kernel::step_rows + line < rows;
        const int row = exists ? first + step * Kernel::step_rows + line : 0;
        const int pixel = p.windowed ? p.window.pixel(p.window.origin(row), shift) : row;
        Chunk* const to = stage(step) + in_panels<Kernel::step_rows>(line, chunk);
        Copier::copy(to, a + row * p.a_row_stride, exists && has_a);
        Copier::copy(to + factor_chunks, b + sycl::max(pixel, 0) * p.b_row_stride,
                     exists && has_b && pixel >= 0);
      }
    }
    Copier::end_batch();
  };

  std::conditional_t<TensorCores, TensorOuter<T>, FmaOuter<T>> multiplier(item.thread());
#pragma nounroll
  for (int step = 0; step < Kernel::stages - 1; ++step) load(step);
#pragma nounroll
  for (int step = 0; step < steps; ++step) {
    Copier::template wait<Kernel::stages - 2>();
    item.barrier();
    multiplier.multiply(stage(step), stage(step) + factor_chunks,
                        [&] { load(step + Kernel::stages - 1); });
  }

  const int columns = p.columns();
  visit_float(p.c.type, [&]<class Stored>(Stored) {
    Stored* const corner = p.c.as<Stored>() + (matrix * p.m + first_row) * columns + first_column;
    multiplier.for_each_pair([&](int row, int column, float left, float right) {
      if (row < p.m - first_row && column < columns - first_column)
        store_run(corner + row * columns + column, Floats<2>{{left * p.scale, right * p.scale}});
    });
  });
}

namespace {
[[maybe_unused]] const bool has_outer_kernels = register_kernels(
    KernelList<Outer<float, false>, Outer<Float16, true>, Outer<BFloat16, true>>{});
}  // namespace

}  // namespace syclone::gpu
