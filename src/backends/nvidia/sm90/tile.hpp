// Tiles on Hopper's wgmma.
#pragma once

#include <array>

#include "backends/nvidia/sm90/wgmma.hpp"
#include "backends/nvidia/tiled/outer_tile.hpp"

namespace syclone::gpu::hopper {

struct AsyncCopier : nvidia::AsyncCopier {
  template <int Pending>
  static void wait() {
    nvidia::AsyncCopier::wait<Pending>();
    publish_writes();
  }
};

/// The work-group is one warpgroup, and holds the tile as bands.
template <class T, class TileShape>
class WgmmaMultiplier {
 public:
  explicit WgmmaMultiplier(int thread) : thread_(thread) {}

  template <class Meanwhile>
  void multiply(const Chunk* a, const Chunk* b, const Meanwhile& meanwhile) {
    start_step<T>(sums_, nvidia::shared_address(a), nvidia::shared_address(b));
    meanwhile();
    finish_steps(sums_);
  }

  void spill(float* tile, int row_stride) const {
    const int lane = thread_ % 32;
    float* corner = tile + (thread_ / 32 * 16 + lane / 4) * row_stride + lane % 4 * 2;
#pragma unroll
    for (int band = 0; band < bands; ++band) {
#pragma unroll
      for (int j = 0; j < TileShape::columns / 8; ++j)
        nvidia::spill(sums_[band][j], corner + band * band_rows * row_stride + j * 8, row_stride);
    }
  }

 private:
  static constexpr int band_rows = HopperSchedule::band_rows;
  static constexpr int bands = TileShape::rows / band_rows;

  int thread_;
  std::array<Band<TileShape::columns>, bands> sums_{};
};

template <class T>
class WgmmaOuter : public nvidia::OuterSums<T> {
  using Base = nvidia::OuterSums<T>;
  using Base::step_rows, Base::sums_;

 public:
  using Base::Base;

  template <class Meanwhile>
  void multiply(const Chunk* a, const Chunk* b, const Meanwhile& meanwhile) {
    static_assert(step_rows == HopperSchedule::band_rows);
    pin(sums_);
    start_step<T, Across::both>(sums_, nvidia::shared_address(a), nvidia::shared_address(b));
    meanwhile();
    finish_steps(sums_);
  }
};

}  // namespace syclone::gpu::hopper
