// What attention and its gradient do with a block of rows, beside multiplying it.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <numbers>

#include "backends/nvidia/tiled/attention_tile.hpp"

namespace syclone::gpu::attention {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// Copies blocks of a matrix's rows as panels. What lies past the matrix becomes zeros.
template <class T, int Panels>
class BlockLoader {
 public:
  BlockLoader(const AttentionProblem::Matrices& matrices, int batch)
      : matrices_(matrices), start_(matrices.batch_at(batch)) {}

  void load(Chunk* to, int first_row, int rows, int columns) const {
    const unsigned thread = nvidia::fresh_thread();
    constexpr int row_gap = AttentionSchedule::group_size / row_chunks;
    to += swizzled(thread / row_chunks, thread % row_chunks);
    const int row = first_row + static_cast<int>(thread / row_chunks);
    const int column = static_cast<int>(thread % row_chunks) * 8;
    const T* from =
        matrices_.data.as<T>() + start_ + (std::int64_t{row} * matrices_.row_stride + column);
#pragma unroll
    for (int down = 0; down < block;
         down += row_gap, from += row_gap * std::int64_t{matrices_.row_stride}) {
#pragma unroll
      for (int panel = 0; panel < Panels; ++panel) {
        Copier::copy(to + panel * panel_chunks + down * row_chunks, from + panel * panel_width,
                     row + down < rows && column + panel * panel_width < columns);
      }
    }
  }

 private:
  const AttentionProblem::Matrices& matrices_;
  int start_;
};

/// Folds the four lanes that share a row of a fragment.
template <class Reduction>
float fold_row(const WorkItem& item, float value, const Reduction& fold) {
  value = fold(value, sycl::permute_group_by_xor(item.item.get_sub_group(), value, 1));
  return fold(value, sycl::permute_group_by_xor(item.item.get_sub_group(), value, 2));
}

inline float exponential(float x) { return nvidia::power_of_two(x * std::numbers::log2e_v<float>); }

template <class Stored>
struct Rows {
  Stored* data;
  int row_stride;
  int rows;
  int columns;
};

/// Passes a warp's rows through its part of local memory, to store them as whole vectors.
template <class Stored, std::size_t Panels>
void store_rows(const WorkItem& item, const std::array<Panel, Panels>& sums, int first_row,
                const Rows<Stored>& to) {
  constexpr int width = vector_bytes / sizeof(Stored);
  constexpr int vectors = Panels * panel_width / width;
  constexpr int row_stride = Panels * panel_width + width;
  const int lane = item.lane();
  Stored* const rows = item.local<Stored>() + item.sub_group() * 16 * row_stride;
#pragma unroll
  for (int index = 0; index < int{Panels} * panel_width / 4; ++index) {
    const float* const pair = &sums[index / 16][index / 2 % 8][index % 2 * 2];
    store_run(rows + (lane / 4 + index % 2 * 8) * row_stride + index / 2 * 8 + lane % 4 * 2,
              Floats<2>{{pair[0], pair[1]}});
  }
  sycl::group_barrier(item.item.get_sub_group());
#pragma unroll
  for (int index = 0; index < 16 * vectors; index += 32) {
    const int row = (index + lane) / vectors;
    const int column = (index + lane) % vectors * width;
    if (first_row + row < to.rows && column < to.columns) {
      *reinterpret_cast<Bits*>(to.data + (first_row + row) * to.row_stride + column) =
          *reinterpret_cast<const Bits*>(rows + row * row_stride + column);
    }
  }
}

}  // namespace syclone::gpu::attention
