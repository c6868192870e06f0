// Sums of outer products on tensor cores.
#pragma once

#include <array>

#include "backends/nvidia/tiled/tile.hpp"

namespace syclone::gpu::nvidia {

/// A warp has sixteen rows in each half of the tile, which is how wgmma shares them out.
template <class T>
class OuterSums {
 public:
  explicit OuterSums(int thread) : warp_(thread / 32), lane_(thread % 32) {}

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

 protected:
  static constexpr int side = Outer<T, true>::side;
  static constexpr int step_rows = Outer<T, true>::step_rows;

  int warp_;
  int lane_;
  std::array<std::array<Fragment, side / 8>, 2> sums_{};
};

template <class T>
class MmaOuter : public OuterSums<T> {
  using Base = OuterSums<T>;
  using Base::lane_, Base::side, Base::step_rows, Base::sums_, Base::warp_;

 public:
  using Base::Base;

  template <class Meanwhile>
  void multiply(const Chunk* a, const Chunk* b, const Meanwhile& meanwhile) {
    meanwhile();
    const auto load = [](const Chunk* factor, int row, int chunk) {
      return load_transposed(shared_address(factor + in_panels<step_rows>(row, chunk)));
    };
#pragma unroll
    for (int k = 0; k < step_rows; k += 16) {
      const int row = k + lane_ / 16 * 8 + lane_ % 8;
      const int chunk = warp_ * 2 + lane_ / 8 % 2;
      const std::array left{load(a, row, chunk), load(a, row, row_chunks + chunk)};
#pragma unroll
      for (int j = 0; j < side / 8; j += 2) {
        const Matrices right = load(b, k + lane_ % 16, j + lane_ / 16);
#pragma unroll
        for (int band = 0; band < 2; ++band) {
          mma<T>(sums_[band][j], left[band], right[0], right[1]);
          mma<T>(sums_[band][j + 1], left[band], right[2], right[3]);
        }
      }
    }
  }
};

}  // namespace syclone::gpu::nvidia
