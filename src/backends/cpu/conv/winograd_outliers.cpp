// Tiles that Winograd's transforms would spoil: how they are found, and computed without those.
#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/winograd_outliers.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/winograd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// The most that a tile's sum of squares may be, in units of any of its windows'. An even tile has
/// up to 7, so an output's error grows at most twelvefold, which leaves it under a plain sum's
/// bound.
constexpr float max_contrast = 1024;

float sum_squares(const float* pixel, int channels) {
  Vec sum = splat(0);
  for_each_vector(channels, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
    const Vec x = load(pixel + index, count);
    sum = hn::MulAdd(x, x, sum);
  });
  return hn::ReduceSum(tag, sum);
}

/// Two places along an axis of a tile, of which each of its `count` windows holds one. They are
/// moved out of the padding unless a window lies wholly in it.
std::array<int, 2> shared_places(const Window::Axis& axis, int start, int count) {
  const int taps = axis.kernel.value();
  std::array places{taps - 1, count - 1};
  if (start + taps > 0 && start + count <= axis.input) {
    for (int& place : places) place = std::clamp(place, -start, axis.input - 1 - start);
  }
  return places;
}

/// The least sum of squares among two to four pixels, of which each window holds one. In most tiles
/// that is enough to rule out an outlier.
float sample_windows(const ProductProblem& p, const Patch& patch) {
  const std::array rows = shared_places(p.window.y, patch.top(), patch.down);
  const std::array columns = shared_places(p.window.x, patch.left(), patch.across);
  if (rows[0] == rows[1] && columns[0] == columns[1]) return 0;
  float least = infinity;
  for (int y = rows[0] == rows[1] ? 1 : 0; y < 2; ++y) {
    for (int x = columns[0] == columns[1] ? 1 : 0; x < 2; ++x)
      least = std::min(least, sum_squares(patch.input(rows[y], columns[x]), p.depth));
  }
  return least;
}

/// A window's largest pixel is left out, since the filter may have a zero there.
float faintest_window(const ProductProblem& p, const Patch& patch, int taps) {
  std::array<std::array<float, WinogradTile::max_points>, WinogradTile::max_points> pixels;
  for (int y = 0; y < patch.down + taps - 1; ++y) {
    for (int x = 0; x < patch.across + taps - 1; ++x)
      pixels[y][x] = sum_squares(patch.input(y, x), p.depth);
  }
  float least = infinity;
  for (int y = 0; y < patch.down; ++y) {
    for (int x = 0; x < patch.across; ++x) {
      float sum = 0;
      float largest = 0;
      for (int row = y; row < y + taps; ++row) {
        for (int column = x; column < x + taps; ++column) {
          sum += std::min(pixels[row][column], largest);
          largest = std::max(pixels[row][column], largest);
        }
      }
      least = std::min(least, sum);
    }
  }
  return least;
}

}  // namespace

bool has_outlier(const Winograd& kernel, const Patch& patch, float energy) {
  if (!(energy < infinity)) return true;
  const ProductProblem& p = kernel.direct.problem;
  const float needed = energy / max_contrast;
  return sample_windows(p, patch) < needed && faintest_window(p, patch, kernel.tile.taps) < needed;
}

void convolve_directly(const Winograd& kernel, const Patch& patch, int column, int columns) {
  const ProductProblem& p = kernel.direct.problem;
  for (int y = 0; y < patch.down; ++y) {
    const std::int64_t row = patch.output_row(y);
    multiply_block(kernel.direct, {0, static_cast<int>(row), patch.across, column, columns},
                   p.a.as<float>(), p.c.as<float>() + row * p.c_row_stride + column, nullptr);
  }
}

void correlate_directly(const Winograd& kernel, const Patch& patch, const float* seeds,
                        float* gradient) {
  constexpr int run = 4;  // Vectors that are summed side by side.
  const ProductProblem& p = kernel.direct.problem;
  const int taps = kernel.tile.taps;
  std::array<std::array<const float*, WinogradTile::max_points>, WinogradTile::max_points> pixels;
  for (int y = 0; y < patch.down + taps - 1; ++y) {
    for (int x = 0; x < patch.across + taps - 1; ++x) pixels[y][x] = patch.input(y, x);
  }
  const auto add = [&]<int Vectors>(int row, int column, int first, float* to) HWY_ATTR {
    Registers<1, Vectors> sums;
    sums.fill(0);
    for (int y = 0; y < patch.down; ++y) {
      const float* seed = seeds + patch.output_row(y) * p.n;
      for (int x = 0; x < patch.across; ++x, seed += p.n) {
        const float* from = pixels[row + y][column + x] + first;
        sums.for_each([&](Vec& sum, int, int lane) SYCLONE_INLINE_LAMBDA {
          sum = hn::MulAdd(load(from + lane), splat(*seed), sum);
        });
      }
    }
    sums.add_row(to, lanes);
    sums.store_to(to, 0);
  };
  for (int tap = 0; tap < taps * taps; ++tap, gradient += p.depth) {
    int first = 0;
    for (; first + run * lanes <= p.depth; first += run * lanes)
      add.template operator()<run>(tap / taps, tap % taps, first, gradient + first);
    for (; first < p.depth; first += lanes)
      add.template operator()<1>(tap / taps, tap % taps, first, gradient + first);
  }
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
