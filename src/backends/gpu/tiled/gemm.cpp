// Matrix products and convolutions on any GPU: one pipelined main loop, over how rows are found and
// how a step is copied and multiplied.
#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/products.hpp"
#include "backends/gpu/tiled/matrix_unit.hpp"

namespace syclone::gpu {
namespace {

template <class T, class TileShape>
using Multiplier = std::conditional_t<TileShape::on_matrix_unit, TensorMultiplier<T, TileShape>,
                                      FmaMultiplier<T, TileShape>>;

// A work-item copies the same chunk of every `row_gap`th row.
constexpr int row_gap = GemmSchedule::group_size / row_chunks;

/// Copies a work-item's chunks of a plain matrix.
template <class T, int Rows>
class MatrixLoader {
 public:
  MatrixLoader(const T* matrix, int first_row, int rows, int row_stride) : matrix_(matrix) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int row = first_row + i * row_gap;
      starts_[i] = row < rows ? row * row_stride : past_end;
    }
  }

  void load(Chunk* to, int k, bool present) const {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const bool inside = present && starts_[i] != past_end;
      Copier::copy(to + i * row_gap * row_chunks, matrix_ + (inside ? starts_[i] + k : 0), inside);
    }
  }

 private:
  static constexpr int count = Rows / row_gap;
  static constexpr std::int32_t past_end = std::numeric_limits<std::int32_t>::min();
  const T* matrix_;
  std::array<std::int32_t, count> starts_;
};

/// Copies a work-item's chunks of the matrix that a convolution's input unfolds to. For each row
/// it keeps the window's origin and, per padded axis, a bit for each tap that misses the image.
template <class T, int Rows>
class WindowLoader {
 public:
  WindowLoader(const T* image, int first_row, const ProductProblem& problem, const Divisor& depth)
      : image_(image), window_(problem.window), depth_(depth), pixel_stride_(problem.a_row_stride) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const Window::Point origin = window_.origin(std::min(first_row + i * row_gap, problem.m - 1));
      starts_[i] = offset(origin);
      missing_[i] = join(misses(window_.z, origin.z), misses(window_.y, origin.y),
                         misses(window_.x, origin.x)) |
                    past_end;
    }
  }

  void load(Chunk* to, int k, bool present) const {
    auto tap = static_cast<std::uint32_t>(k);
    const int channel = depth_.peel(tap);
    const int dx = window_.x.kernel.peel(tap);
    const int dy = window_.y.kernel.peel(tap);
    const auto dz = static_cast<int>(tap);
    const std::uint32_t shift =
        offset({0, dz * window_.z.dilation, dy * window_.y.dilation, dx * window_.x.dilation}) +
        channel;
    const std::uint32_t wanted =
        present ? join(bit(window_.z, dz), bit(window_.y, dy), bit(window_.x, dx)) : past_end;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const bool inside = (missing_[i] & wanted) == 0;
      Copier::copy(to + i * row_gap * row_chunks, image_ + (inside ? starts_[i] + shift : 0),
                   inside);
    }
  }

 private:
  static constexpr int count = Rows / row_gap;
  static constexpr std::uint32_t past_end = 1U << GemmSchedule::max_mask_bits;

  /// Unsigned, as an origin in the padding has a negative offset that a shift makes good.
  [[nodiscard]] std::uint32_t offset(const Window::Point& p) const {
    const auto image = static_cast<std::uint32_t>(p.image);
    return (((image * window_.z.input + p.z) * window_.y.input + p.y) * window_.x.input + p.x) *
           pixel_stride_;
  }

  static std::uint32_t bit(const Window::Axis& axis, int tap) {
    return GemmSchedule::mask_bits(axis) > 0 ? 1U << tap : 0;
  }

  static std::uint32_t misses(const Window::Axis& axis, int start) {
    std::uint32_t bits = 0;
#pragma nounroll
    for (int tap = 0; tap < GemmSchedule::mask_bits(axis); ++tap) {
      if (!axis.contains(start + tap * axis.dilation)) bits |= 1U << tap;
    }
    return bits;
  }

  [[nodiscard]] std::uint32_t join(std::uint32_t z, std::uint32_t y, std::uint32_t x) const {
    return (z << GemmSchedule::mask_bits(window_.y) | y) << GemmSchedule::mask_bits(window_.x) | x;
  }

  const T* image_;
  const Window& window_;
  const Divisor& depth_;
  std::uint32_t pixel_stride_;
  std::array<std::uint32_t, count> starts_;
  std::array<std::uint32_t, count> missing_;
};

/// The part of the problem that one work-group has.
struct Place {
  int batch;
  int split;
  int row;
  int column;
};

/// Applies the epilogue to a tile of sums in local memory, and stores it along the rows of c.
template <class TileShape>
void store_tile(const ProductProblem& p, const Place& place, const float* sums, int thread) {
  constexpr int sum_stride = TileShape::sum_stride;
  constexpr int row_threads = TileShape::columns / quad;
  constexpr int gap = GemmSchedule::group_size / row_threads;
  constexpr int unroll = 4;  // Residuals in flight.
  const int tile_column = thread % row_threads * quad;
  const int column = place.column + tile_column;
  if (column >= p.n) return;
  const int rows = std::min(TileShape::rows, p.m - place.row);
  const int bias_column = place.batch * p.bias_batch_stride + column;
  const int corner = (place.split * p.batches * p.n) * p.m + place.batch * p.c_batch_stride +
                     place.row * p.c_row_stride + column;
  const Epilogue& epilogue = p.epilogue;
  sums += tile_column;

  if (p.n % quad != 0) {
    for (int row = thread / row_threads; row < rows; row += gap) {
#pragma nounroll
      for (int lane = 0; lane < std::min(quad, p.n - column); ++lane) {
        const int position = corner + row * p.c_row_stride + lane;
        p.c.store(position, epilogue(sums[row * sum_stride + lane], bias_column + lane, position));
      }
    }
    return;
  }

  const Quad bias = epilogue.bias != nullptr ? load_run<quad>(epilogue.bias + bias_column) : Quad{};
#pragma nounroll
  for (int first = thread / row_threads; first < rows; first += unroll * gap) {
    std::array<Quad, unroll> values{};
    if (epilogue.residual) {
      visit_float(epilogue.residual.type, [&]<class Stored>(Stored) {
#pragma unroll
        for (int i = 0; i < unroll; ++i) {
          const int row = std::min(first + i * gap, rows - 1);
          values[i] =
              load_run<quad>(epilogue.residual.as<Stored>() + corner + row * p.c_row_stride);
        }
      });
    }
#pragma unroll
    for (int i = 0; i < unroll; ++i) {
      values[i] =
          finish(epilogue, load_run<quad>(sums + (first + i * gap) * sum_stride), bias, values[i]);
    }
    visit_float(p.c.type, [&]<class Stored>(Stored) {
#pragma unroll
      for (int i = 0; i < unroll; ++i) {
        const int row = first + i * gap;
        if (row < rows) store_run(p.c.as<Stored>() + corner + row * p.c_row_stride, values[i]);
      }
    });
  }
}

}  // namespace

template <class T, class TileShape, bool Windowed>
void run(const Gemm<T, TileShape, Windowed>& gemm, const WorkItem& item) {
  constexpr int step_depth = row_bytes / sizeof(T);
  constexpr int stages = TileShape::stages;
  constexpr int a_chunks = TileShape::rows * row_chunks;
  constexpr int stage_chunks = a_chunks + TileShape::columns * row_chunks;
  const ProductProblem& p = gemm.problem;
  const GemmSchedule& schedule = gemm.schedule;

  std::uint32_t group = item.group();
  Place place{};
  place.column = schedule.column_tiles.peel(group) * TileShape::columns;
  place.row = schedule.row_tiles.peel(group) * TileShape::rows;
  place.split = schedule.splits.peel(group);
  place.batch = static_cast<int>(group);

  const int row = item.thread() / row_chunks;
  const int chunk = item.thread() % row_chunks;
  const auto a = [&] {
    const T* first = p.a.as<T>() + p.a_batch(place.batch);
    if constexpr (Windowed) {
      return WindowLoader<T, TileShape::rows>(first, place.row + row, p, schedule.depth);
    } else {
      return MatrixLoader<T, TileShape::rows>(first, place.row + row, p.m, p.a_row_stride);
    }
  }();
  const MatrixLoader<T, TileShape::columns> b(p.b.as<T>() + p.b_batch(place.batch),
                                              place.column + row, p.n, p.b_row_stride);

  const int total_depth = p.k();
  const int first_step = place.split * schedule.steps_per_split;
  const int steps =
      std::min(schedule.steps_per_split, ceil_div(total_depth, step_depth) - first_step);
  const auto stage = [&](int step) {
    return item.local_memory + static_cast<std::uint32_t>(step) % stages * stage_chunks;
  };
  const auto load = [&](int step) {
    if (step < steps) {
      const int k = (first_step + step) * step_depth + chunk * (step_depth / row_chunks);
      Chunk* to = stage(step) + swizzled(row, chunk);
      a.load(to, k, k < total_depth);
      b.load(to + a_chunks, k, k < total_depth);
    }
    Copier::end_batch();
  };

  prefetch_weights(p, item, GemmSchedule::group_size);
  WorkItem::await_inputs();

  Multiplier<T, TileShape> multiplier(item.thread());
#pragma nounroll
  for (int step = 0; step < stages - 1; ++step) load(step);
#pragma nounroll
  for (int step = 0; step < steps; ++step) {
    // Past the barrier this step has arrived, and the last one's stage is free to be refilled.
    Copier::wait<stages - 2>();
    item.barrier();
    multiplier.multiply(stage(step), stage(step) + a_chunks, [&] { load(step + stages - 1); });
  }
  item.barrier();
  multiplier.spill(item.local<float>(), TileShape::sum_stride);
  item.barrier();
  store_tile<TileShape>(p, place, item.local<float>(), item.thread());
}

void run(const SumSplits& p, const WorkItem& item) {
  const std::uint32_t position = item.group() * SumSplits::group_size + item.thread();
  if (position >= static_cast<std::uint32_t>(p.size)) return;
  float sum = 0;
#pragma unroll 4
  for (int split = 0; split < p.splits; ++split) sum += p.partial[split * p.size + position];
  std::uint32_t row = position;
  p.output.store(position, p.epilogue(sum, p.row_length.peel(row), position));
}

namespace {

template <class T, class... Tiles>
bool register_gemms() {
  return register_kernels(KernelList<Gemm<T, Tiles, false>..., Gemm<T, Tiles, true>...>{});
}

template <bool HasMatrixUnit>
bool register_tiles() {
  if constexpr (HasMatrixUnit) {
    return register_gemms<Float16, SmallTile, TallTile, LargeTile>() &&
           register_gemms<BFloat16, SmallTile, TallTile, LargeTile>() &&
           register_gemms<float, SmallTile, TallTile, LargeTile>();
  } else {
    return register_gemms<Float16, FmaTile>() && register_gemms<BFloat16, FmaTile>();
  }
}

[[maybe_unused]] const bool has_gemm_kernels =
    register_gemms<float, FmaTile, TallFmaTile, LargeFmaTile>() &&
    register_tiles<has_matrix_unit>() && register_kernels(KernelList<SumSplits>{});

}  // namespace
}  // namespace syclone::gpu
