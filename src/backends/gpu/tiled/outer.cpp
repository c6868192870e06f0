// Sums of outer products. Neither factor is transposed in memory: the multipliers read them across.
#include <array>
#include <cstdint>
#include <type_traits>

#include "backends/gpu/tiled/copier.hpp"
#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/training.hpp"

namespace syclone::gpu {
namespace {

constexpr int side = Outer<float, false>::side;

/// Where a chunk of a step's row lies, if a step has `Rows` rows.
template <int Rows>
constexpr unsigned in_panels(unsigned row, unsigned chunk) {
  return chunk / row_chunks * Rows * row_chunks + swizzled(row, chunk % row_chunks);
}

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

#ifdef __NVPTX__
/// A warp has sixteen rows in each half of the tile, which is how wgmma shares them out.
template <class T>
class TensorOuter {
 public:
  explicit TensorOuter(int thread) : warp_(thread / 32), lane_(thread % 32) {}

  template <class Meanwhile>
  void multiply(const Chunk* a, const Chunk* b, const Meanwhile& meanwhile) {
#ifdef SYCLONE_HOPPER
    hopper::pin(sums_);
    hopper::begin_products();
#pragma unroll
    for (int k = 0; k < step_rows; k += 16) {
#pragma unroll
      for (int band = 0; band < 2; ++band) {
        hopper::wgmma_across<T>(
            sums_[band],
            hopper::describe_panels(nvidia::shared_address(a), band * panel_chunks + k * row_chunks,
                                    panel_chunks),
            hopper::describe_panels(nvidia::shared_address(b), k * row_chunks, panel_chunks));
      }
    }
    hopper::end_products();
    meanwhile();
    hopper::finish_steps(sums_);
#else
    meanwhile();
    const auto load = [](const Chunk* factor, int row, int chunk) {
      return nvidia::load_transposed(
          nvidia::shared_address(factor + in_panels<step_rows>(row, chunk)));
    };
#pragma unroll
    for (int k = 0; k < step_rows; k += 16) {
      const int row = k + lane_ / 16 * 8 + lane_ % 8;
      const int chunk = warp_ * 2 + lane_ / 8 % 2;
      const std::array left{load(a, row, chunk), load(a, row, row_chunks + chunk)};
#pragma unroll
      for (int j = 0; j < side / 8; j += 2) {
        const nvidia::Matrices right = load(b, k + lane_ % 16, j + lane_ / 16);
#pragma unroll
        for (int band = 0; band < 2; ++band) {
          nvidia::mma<T>(sums_[band][j], left[band], right[0], right[1]);
          nvidia::mma<T>(sums_[band][j + 1], left[band], right[2], right[3]);
        }
      }
    }
#endif
  }

  template <class Body>
  void for_each_pair(const Body& body) const {
#pragma unroll
    for (int index = 0; index < 2 * side / 8 * 2; ++index) {
      const int band = index / (side / 4);
      const int j = index / 2 % (side / 8);
      const int half = index % 2;
      body(band * side / 2 + warp_ * 16 + half * 8 + lane_ / 4, j * 8 + lane_ % 4 * 2,
           sums_[band][j][2 * half], sums_[band][j][2 * half + 1]);
    }
  }

 private:
  static constexpr int step_rows = Outer<T, true>::step_rows;
  static constexpr int panel_chunks = step_rows * row_chunks;

  int warp_;
  int lane_;
  std::array<std::array<nvidia::Fragment, side / 8>, 2> sums_{};
};
#else
template <class T>
using TensorOuter = void;
#endif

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
#ifdef __NVPTX__
constexpr bool has_tensor_cores = true;
#else
constexpr bool has_tensor_cores = false;
#endif

[[maybe_unused]] const bool registered =
    register_kernels(KernelList<Outer<float, false>, Outer<Float16, has_tensor_cores>,
                                Outer<BFloat16, has_tensor_cores>>{});
}  // namespace

}  // namespace syclone::gpu
