// Products in float64: mma.sync, with stages that cp.async fills.
#include "backends/nvidia/doubles.hpp"

#include "backends/nvidia/tiled/tile.hpp"

namespace syclone::gpu {
namespace {

using nvidia::AsyncCopier;

/// c += a b, for [16, 8] times [8, 8].
void mma(std::array<double, 4>& c, const std::array<double, 4>& a, const std::array<double, 2>& b) {
#ifdef SYCLONE_HOPPER
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
      "%9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[part % 2 * 2]), "+d"(c[part % 2 * 2 + 1])
        : "d"(a[part]), "d"(b[part / 2]));
  }
#endif
}

/// A work-item copies the same pair of elements of every `gap`th line.
template <class Stage, int GroupSize>
class StageLoader {
 public:
  /// `from` is [width, depth].
  StageLoader(StridedMatrix<const double> from, int width, int depth, int thread)
      : line_(thread / pairs),
        place_(thread % pairs * 2),
        width_(width),
        depth_(depth),
        stride_(Stage::is_along_k ? from.row_stride : from.column_stride),
        next_(from.data + line_ * stride_ + place_),
        is_aligned_(reinterpret_cast<std::uintptr_t>(from.data) % vector_bytes == 0 &&
                    stride_ % 2 == 0) {}

  /// Takes the next step. Zeros stand for what lies outside the matrix.
  void load(double* stage) {
    const int lines = (Stage::is_along_k ? width_ : depth_) - line_;
    const int present = sycl::clamp((Stage::is_along_k ? depth_ : width_) - place_, 0, 2);
    const std::uint32_t first = nvidia::shared_address(stage + line_ * Stage::pitch + place_);
    const auto for_each = [&](const auto& copy) {
#pragma unroll
      for (int line = 0; line < Stage::lines; line += gap)
        copy(first + line * Stage::pitch * 8, next_ + line * stride_,
             line < lines ? present * 8 : 0);
    };
    if (is_aligned_) {
      for_each([](std::uint32_t to, const double* from, int bytes) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(bytes)
                     : "memory");
      });
    } else {
      for_each([](std::uint32_t to, const double* from, int bytes) {
        asm volatile(
            "cp.async.ca.shared.global [%0], [%1], 8, %2;\ncp.async.ca.shared.global [%0 + 8], [%1 "
            "+ 8], 8, %3;" ::"r"(to),
            "l"(from), "r"(sycl::min(bytes, 8)), "r"(sycl::max(bytes - 8, 0))
            : "memory");
      });
    }
    next_ += Stage::depth * (Stage::is_along_k ? 1 : stride_);
    depth_ -= Stage::depth;
  }

 private:
  static constexpr int pairs = Stage::length / 2;
  static constexpr int gap = GroupSize / pairs;

  int line_;
  int place_;
  int width_;
  int depth_;  ///< That remains.
  std::int64_t stride_;
  const double* next_;
  bool is_aligned_;
};

}  // namespace

template <int Rows, int Columns, bool LeftAlongK, bool RightAlongK>
void run(const DoubleProduct<Rows, Columns, LeftAlongK, RightAlongK>& kernel,
         const WorkItem& item) {
  using Kernel = DoubleProduct<Rows, Columns, LeftAlongK, RightAlongK>;
  using Left = Kernel::Left;
  using Right = Kernel::Right;
  constexpr int stages = Kernel::stages;
  constexpr int tall = Rows / Kernel::warps_down / 16;  // A warp's fragments.
  constexpr int wide = 4;
  const StridedProblem<double>& p = kernel.problem;

  // Tiles go down a band of rows before they go across, so that those in flight share their
  // factors.
  constexpr std::uint32_t band = 1024 / Rows;
  const std::uint32_t down = ceil_div(p.m, Rows);
  const std::uint32_t across = ceil_div(p.n, Columns);
  const std::uint32_t batch = item.group() / (down * across);
  const std::uint32_t tile = item.group() % (down * across);
  const std::uint32_t band_top = tile / (band * across) * band;
  const std::uint32_t height = sycl::min(band, down - band_top);
  const int top = static_cast<int>(band_top + tile % (band * across) % height) * Rows;
  const int left = static_cast<int>(tile % (band * across) / height) * Columns;
  if (p.is_lower && left >= top + Rows) return;

  const auto b = p.b[batch].from(0, left);
  StageLoader<Left, Kernel::group_size> a_loader(p.a[batch].from(top, 0), p.m - top, p.depth,
                                                 item.thread());
  StageLoader<Right, Kernel::group_size> b_loader({b.data, b.column_stride, b.row_stride},
                                                  p.n - left, p.depth, item.thread());
  const int steps = ceil_div(p.depth, Left::depth);
  const auto stage = [&](int step) {
    return item.local<double>() +
           static_cast<std::uint32_t>(step) % stages * (Left::size + Right::size);
  };
  const auto load = [&](int step) {
    if (step < steps) {
      a_loader.load(stage(step));
      b_loader.load(stage(step) + Left::size);
    }
    AsyncCopier::end_batch();
  };
#pragma nounroll
  for (int step = 0; step < stages - 1; ++step) load(step);

  const int row = item.sub_group() / Kernel::warps_across * tall * 16 + item.lane() / 4;
  const int column = item.sub_group() % Kernel::warps_across * wide * 8;
  const int rank = item.lane() % 4;
  std::array<std::array<std::array<double, 4>, wide>, tall> sums{};
  const auto for_each_sum = [&](const auto& body) {
    const auto c = p.c[batch];
#pragma unroll
    for (int half = 0; half < 2 * tall; ++half) {
      if (top + row + half * 8 >= p.m) continue;
      const int first = left + column + 2 * rank;
      double* const line = c.data + (top + row + half * 8) * c.row_stride + first;
#pragma unroll
      for (int place = 0; place < 2 * wide; ++place) {
        const int offset = place / 2 * 8 + place % 2;
        if (first + offset < p.n)
          body(sums[half / 2][place / 2][half % 2 * 2 + place % 2], line[offset]);
      }
    }
  };
  // Read now, the old values arrive while the stages fill.
  if (p.accumulates) for_each_sum([&](double& sum, const double& old) { sum = old * p.scale; });

#pragma nounroll
  for (int step = 0; step < steps; ++step) {
    AsyncCopier::wait<stages - 2>();
    item.barrier();
    const double* const lefts = stage(step) + Left::at(row, rank);
    const double* const rights =
        stage(step) + Left::size + Right::at(column + item.lane() / 4, rank);
#pragma unroll
    for (int k = 0; k < Left::depth; k += 8) {
      std::array<std::array<double, 2>, wide> columns;
#pragma unroll
      for (int j = 0; j < 2 * wide; ++j)
        columns[j / 2][j % 2] = rights[Right::at(j / 2 * 8, k + j % 2 * 4)];
#pragma unroll
      for (int i = 0; i < tall; ++i) {
        std::array<double, 4> rows;
#pragma unroll
        for (int part = 0; part < 4; ++part)
          rows[part] = lefts[Left::at(i * 16 + part % 2 * 8, k + part / 2 * 4)];
#pragma unroll
        for (int j = 0; j < wide; ++j) mma(sums[i][j], rows, columns[j]);
      }
      if (k == 0) load(step + stages - 1);
    }
  }
  for_each_sum([&](const double& sum, double& result) { result = sum * p.scale + 0.0; });
}

namespace {

template <int Rows, int Columns>
bool register_doubles() {
  return register_kernels(
      KernelList<
          DoubleProduct<Rows, Columns, true, true>, DoubleProduct<Rows, Columns, true, false>,
          DoubleProduct<Rows, Columns, false, true>, DoubleProduct<Rows, Columns, false, false>>{});
}

[[maybe_unused]] const bool has_double_kernels =
    register_doubles<64, 128>() && register_doubles<64, 64>() && register_doubles<32, 64>();

}  // namespace
}  // namespace syclone::gpu
