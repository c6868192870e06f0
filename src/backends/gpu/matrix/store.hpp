// The way of a tiled product's sums from local memory into c.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/products.hpp"

namespace syclone::gpu {

/// Where a block of sums belongs.
struct Place {
  /// That of a work-group's tile.
  static Place of(std::uint32_t group, const GemmSchedule& schedule, int rows, int columns) {
    Place place{};
    place.column = schedule.column_tiles.peel(group) * columns;
    place.row = schedule.row_tiles.peel(group) * rows;
    place.split = schedule.splits.peel(group);
    place.batch = static_cast<int>(group);
    return place;
  }

  int batch;
  int split;
  int row;
  int column;
};

/// Has `Threads` work-items apply the epilogue to a block of sums, and store it along the rows of
/// c. They do so in runs of `Width` if that divides n.
template <int Rows, int Columns, int Threads, int Width>
void store_block(const ProductProblem& p, const Place& place, const float* sums, int sum_stride,
                 int thread) {
  constexpr int row_threads = Columns / Width;
  constexpr int gap = Threads / row_threads;
  constexpr int unroll = std::clamp(Rows / gap, 1, 4);  // Residuals in flight.
  const int own_column = thread % row_threads * Width;
  const int column = place.column + own_column;
  const int rows = std::min(Rows, p.m - place.row);
  if (column >= p.n || rows <= 0) return;
  const int bias_column = place.batch * p.bias_batch_stride + column;
  const int corner = (place.split * p.batches * p.n) * p.m + place.batch * p.c_batch_stride +
                     place.row * p.c_row_stride + column;
  const Epilogue& epilogue = p.epilogue;
  sums += own_column;

  if (p.n % Width != 0) {
    for (int row = thread / row_threads; row < rows; row += gap) {
#pragma nounroll
      for (int lane = 0; lane < std::min(Width, p.n - column); ++lane) {
        const int position = corner + row * p.c_row_stride + lane;
        p.c.store(position, epilogue(sums[row * sum_stride + lane], bias_column + lane, position));
      }
    }
    return;
  }

  const Floats<Width> bias =
      epilogue.bias != nullptr ? load_run<Width>(epilogue.bias + bias_column) : Floats<Width>{};
#pragma nounroll
  for (int first = thread / row_threads; first < rows; first += unroll * gap) {
    std::array<Floats<Width>, unroll> values{};
    if (epilogue.residual) {
      visit_float(epilogue.residual.type, [&]<class Stored>(Stored) {
#pragma unroll
        for (int i = 0; i < unroll; ++i) {
          const int row = std::min(first + i * gap, rows - 1);
          values[i] =
              load_run<Width>(epilogue.residual.as<Stored>() + corner + row * p.c_row_stride);
        }
      });
    }
#pragma unroll
    for (int i = 0; i < unroll; ++i) {
      values[i] =
          finish(epilogue, load_run<Width>(sums + (first + i * gap) * sum_stride), bias, values[i]);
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

}  // namespace syclone::gpu
