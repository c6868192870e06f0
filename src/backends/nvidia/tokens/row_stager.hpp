// The rows of x in local memory, as `FewRows` reads them.
#pragma once

#include "backends/nvidia/tokens/halves.hpp"
#include "backends/nvidia/tokens/kernels.hpp"

namespace syclone::gpu::nvidia {

/// Brings a work-group's part of x into local memory as `T`, with the norm applied if there is one.
template <class T, int Bits>
struct RowStager {
  static constexpr int group_warps = FewRowsSchedule::warps;

  /// Each lane has 32 adjacent quantised weights, and the lanes' runs of x are put side by side.
  [[nodiscard]] gpu::Bits* run_at(int row, int column) const {
    const int place =
        Bits < 16 ? (column & ~0x78) | (column & 0x18) << 2 | (column & 0x60) >> 2 : column;
    return reinterpret_cast<gpu::Bits*>(to + row * problem.schedule.x_stride() + place);
  }

  /// Eight elements, where and how the lane that has their weights reads them.
  void put(int row, int column, const Floats<8>& x) const {
    Words pairs;
#pragma unroll
    for (int pair = 0; pair < 4; ++pair)
      pairs[pair] = Bits <= 4 ? pack_pair<T>(x[pair], x[pair + 4])
                              : pack_pair<T>(x[2 * pair], x[2 * pair + 1]);
    *run_at(row, column) = sycl::bit_cast<gpu::Bits>(pairs);
  }

  /// Calls `body(column, elements)` for this work-item's runs of a row, with zeros past its end.
  template <class Stored, class Body>
  void for_own_runs(int row, const Body& body) const {
    constexpr int in_flight = 8 / sizeof(Stored);
    const Stored* const from =
        problem.projection.x.as<Stored>() + (first_row + row) * problem.x_stride + first_k;
    const int stride = 32 * 8 << team_shift;
    const int depth = problem.schedule.group_depth();
#pragma nounroll
    for (int first = static_cast<int>(fresh_thread()) * 8 & (stride - 1); first < depth;
         first += in_flight * stride) {
      std::array<std::array<Words, sizeof(Stored) / 2>, in_flight> runs{};
#pragma unroll
      for (int index = 0; index < in_flight; ++index) {
        const int column = first + index * stride;
#pragma unroll
        for (int part = 0; part < int{sizeof(Stored)} / 2; ++part) {
          if (column < sycl::min(depth, problem.projection.k - first_k))
            runs[index][part] = load_words(from + column + 4 * part);
        }
      }
#pragma unroll
      for (int index = 0; index < in_flight; ++index) {
        if (first + index * stride < depth)
          body(first + index * stride, widen_words<Stored>(runs[index]));
      }
    }
  }

  /// Each row goes to a team of warps.
  template <class Body>
  void for_own_rows(const Body& body) const {
#pragma nounroll
    for (int row = warp >> team_shift; row < rows; row += group_warps >> team_shift) body(row);
  }

  template <class Stored>
  void sum_squares() const {
    for_own_rows([&](int row) {
      float total = 0;
      for_own_runs<Stored>(row, [&](int, const Floats<8>& x) {
#pragma unroll
        for (const float value : x) total = sycl::fma(value, value, total);
      });
#pragma unroll
      for (int distance = 16; distance > 0; distance /= 2) total += shuffle_xor(total, distance);
      if (item.lane() < group_warps &&
          (item.lane() >> team_shift != 0 || item.lane() == (warp & ((1 << team_shift) - 1))))
        squares[row * group_warps + item.lane()] = item.lane() >> team_shift != 0 ? 0 : total;
    });
    item.barrier();
  }

  [[nodiscard]] float norm_factor(int row) const {
    float total = 0;
#pragma unroll
    for (const float part : load_run<group_warps>(squares + row * group_warps)) total += part;
    return sycl::rsqrt(sycl::native::divide(total, static_cast<float>(problem.projection.k)) +
                       problem.epsilon);
  }

  void run() const {
    const bool has_norm = problem.norm_scale != nullptr;
    const auto stage = [&]<class Stored>(Stored) {
      if (has_norm) sum_squares<Stored>();
      for_own_rows([&](int row) {
        const float factor = has_norm ? norm_factor(row) : 1;
        for_own_runs<Stored>(row, [&](int column, Floats<8> x) {
          if (has_norm && column < problem.projection.k) {
            const Floats<8> scale = load_run<8>(norm_scale + column);
#pragma unroll
            for (int lane = 0; lane < 8; ++lane) x[lane] *= factor * scale[lane];
          }
          put(row, column, x);
        });
      });
    };
    problem.projection.x.type == DType::float32 ? stage(float{}) : stage(T{});
    item.barrier();
  }

  const FewRowsProblem& problem;
  const WorkItem& item;
  int warp;
  int first_row;
  int rows;
  int first_k;
  const float* norm_scale;
  float* squares;
  T* to;
  int team_shift = rows == 1 ? 3 : rows == 2 ? 2 : rows <= 4 ? 1 : 0;
};

}  // namespace syclone::gpu::nvidia
