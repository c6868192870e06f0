// The transforms evaluate polynomials at 0, at infinity, and at pairs of opposite points, which
// share their even and odd parts. After Lavin and Gray, "Fast algorithms for convolutional neural
// networks" (2016).
#include "backends/cpu/conv/winograd.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/memory.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/winograd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int width = std::max(panel, 32);

/// How many channels a transform takes at once, which keeps its two passes in the L1 cache.
constexpr int chunk = 64;

template <int Size>
using Line = std::array<Vec, Size>;

/// Calls `body` with each index below `Count` as a constant.
template <int Count, class Body>
HWY_INLINE void unrolled(const Body& body) {
  [&]<int... Index>(std::integer_sequence<int, Index...>) SYCLONE_INLINE_LAMBDA {
    (body(std::integral_constant<int, Index>()), ...);
  }(std::make_integer_sequence<int, Count>());
}

/// The points are in the order 0, +p, -p for each pair, infinity.
template <int Points>
struct Transforms {
  static constexpr int pairs = Points / 2 - 1;

  /// Points near 1 and near each other's reciprocals amplify rounding errors least.
  static constexpr double point(int pair) {
    return std::array<std::array<double, 3>, 3>{{{1}, {0.625, 1.5}, {0.5, 1, 2}}}[pairs - 1][pair];
  }

  static constexpr double power(int pair, int exponent) {
    return exponent == 0 ? 1 : point(pair) * power(pair, exponent - 1);
  }

  /// The coefficients of the product of (y - p^2) over all pairs but `skipped`, lowest first.
  static constexpr std::array<double, pairs + 1> vanishing(int skipped) {
    std::array<double, pairs + 1> c{1};
    for (int pair = 0; pair < pairs; ++pair) {
      for (int degree = pairs; degree >= 0 && pair != skipped; --degree)
        c[degree] = (degree > 0 ? c[degree - 1] : 0) - power(pair, 2) * c[degree];
    }
    return c;
  }

  /// The sum of every second element from `First` on, weighted by `vanishing(Skipped)`.
  template <int First, int Skipped>
  static HWY_INLINE Vec weigh(const Line<Points>& x) {
    constexpr int top = Skipped < 0 ? pairs : pairs - 1;
    Vec sum = x[First + 2 * top];
    unrolled<top>([&](auto degree) SYCLONE_INLINE_LAMBDA {
      constexpr auto factor = static_cast<float>(vanishing(Skipped)[degree]);
      sum = hn::MulAdd(x[First + 2 * degree], splat(factor), sum);
    });
    return sum;
  }

  static HWY_INLINE Line<Points> input(const Line<Points>& x) {
    Line<Points> y;
    y.front() = weigh<0, -1>(x);
    y.back() = weigh<1, -1>(x);
    unrolled<pairs>([&](auto pair) SYCLONE_INLINE_LAMBDA {
      constexpr auto p = static_cast<float>(point(pair));
      const Vec even = weigh<2, pair>(x);
      const Vec odd = weigh<1, pair>(x);
      y[2 * pair + 1] = p == 1 ? hn::Add(even, odd) : hn::MulAdd(odd, splat(p), even);
      y[2 * pair + 2] = p == 1 ? hn::Sub(even, odd) : hn::NegMulAdd(odd, splat(p), even);
    });
    return y;
  }

  template <int Outputs>
  static HWY_INLINE Line<Outputs> output(const Line<Points>& x) {
    Line<Outputs> y;
    unrolled<pairs>([&](auto pair) SYCLONE_INLINE_LAMBDA {
      const std::array parts{hn::Add(x[2 * pair + 1], x[2 * pair + 2]),
                             hn::Sub(x[2 * pair + 1], x[2 * pair + 2])};
      unrolled<Outputs>([&](auto index) SYCLONE_INLINE_LAMBDA {
        constexpr auto factor = static_cast<float>(power(pair, index));
        const Vec part = parts[index % 2];
        if (pair == 0 && index != 0 && index != Outputs - 1) {
          y[index] = factor == 1 ? part : hn::Mul(part, splat(factor));
        } else {
          const Vec rest = pair > 0 ? y[index] : index == 0 ? x.front() : x.back();
          y[index] = factor == 1 ? hn::Add(part, rest) : hn::MulAdd(part, splat(factor), rest);
        }
      });
    });
    return y;
  }

  /// The weight of a point in an output.
  static constexpr double output_weight(int position, int index, int outputs) {
    if (position == 0) return index == 0 ? 1 : 0;
    if (position == Points - 1) return index == outputs - 1 ? 1 : 0;
    return (position % 2 == 0 && index % 2 == 1 ? -1 : 1) * power((position - 1) / 2, index);
  }

  /// The weight of a tap in a point of the transformed filter.
  static constexpr double filter(int position, int tap, int taps) {
    if (position == 0) return tap == 0 ? 1 / vanishing(-1)[0] : 0;
    if (position == Points - 1) return tap == taps - 1 ? 1 : 0;
    const int pair = (position - 1) / 2;
    double divisor = 2 * power(pair, 2);
    for (int other = 0; other < pairs; ++other)
      divisor *= other == pair ? 1 : power(pair, 2) - power(other, 2);
    return (position % 2 == 0 && tap % 2 == 1 ? -1 : 1) * power(pair, tap) / divisor;
  }
};

template <class Visitor>
HWY_INLINE void visit_tile(const WinogradTile& tile, const Visitor& visitor) {
  if (tile.taps == 5) return visitor.template operator()<4, 5>();
  if (tile.outputs == 2) return visitor.template operator()<2, 3>();
  if (tile.outputs == 4) return visitor.template operator()<4, 3>();
  visitor.template operator()<6, 3>();
}

/// Multiplies by the matrix `Weight(row, column)`.
template <int Rows, auto Weight, std::size_t Columns>
HWY_INLINE Line<Rows> multiply_line(const std::array<Vec, Columns>& x) {
  Line<Rows> y;
  unrolled<Rows>([&](auto row) SYCLONE_INLINE_LAMBDA {
    y[row] = splat(0);
    unrolled<Columns>([&](auto column) SYCLONE_INLINE_LAMBDA {
      constexpr auto factor = static_cast<float>(Weight(row, column));
      if (factor != 0) y[row] = hn::MulAdd(x[column], splat(factor), y[row]);
    });
  });
  return y;
}

template <int Points, int Taps>
constexpr double point_of_tap(int position, int tap) {
  return Transforms<Points>::filter(position, tap, Taps);
}

template <int Points, int Taps>
constexpr double tap_of_point(int tap, int position) {
  return Transforms<Points>::filter(position, tap, Taps);
}

template <int Points, int Outputs>
constexpr double point_of_output(int position, int index) {
  return Transforms<Points>::output_weight(position, index, Outputs);
}

/// The same along both axes of a square of vectors, `read(y, x)`, and then `write(y, x, vector)`.
template <int Rows, int Columns, auto Weight, class Read, class Write>
HWY_INLINE void multiply_square(const Read& read, const Write& write) {
  std::array<Line<Rows>, Columns> half;
  for (int x = 0; x < Columns; ++x) {
    Line<Columns> line;
    unrolled<Columns>([&](auto y) SYCLONE_INLINE_LAMBDA { line[y] = read(y, x); });
    half[x] = multiply_line<Rows, Weight>(line);
  }
  for (int y = 0; y < Rows; ++y) {
    Line<Columns> line;
    unrolled<Columns>([&](auto x) SYCLONE_INLINE_LAMBDA { line[x] = half[x][y]; });
    const Line<Rows> results = multiply_line<Rows, Weight>(line);
    unrolled<Rows>([&](auto x) SYCLONE_INLINE_LAMBDA { write(y, x, results[x]); });
  }
}

template <int Points, int Taps>
void transform_filter_panel(const WinogradFilterProblem& p, std::int64_t column) {
  const std::int64_t size = std::int64_t{p.inputs} * panel;
  const float* from = p.input + column * p.inputs * Taps * Taps;
  float* to = p.output + (column / width * width * Points * Points + column % width) * p.inputs;
  // A row of points at a time, or the stores would go to more places than a cache set holds.
  for (int row = 0; row < Points; ++row, to += std::int64_t{Points} * width * p.inputs) {
    std::array<float, Taps> factors;
    for (int tap = 0; tap < Taps; ++tap)
      factors[tap] = static_cast<float>(Transforms<Points>::filter(row, tap, Taps));
    for (std::int64_t index = 0; index < size; index += lanes) {
      Line<Taps> across;
      unrolled<Taps>([&](auto x) SYCLONE_INLINE_LAMBDA {
        across[x] = splat(0);
        unrolled<Taps>([&](auto y) SYCLONE_INLINE_LAMBDA {
          across[x] =
              hn::MulAdd(load(from + (y * Taps + x) * size + index), splat(factors[y]), across[x]);
        });
      });
      const Line<Points> points = multiply_line<Points, point_of_tap<Points, Taps>>(across);
      unrolled<Points>([&](auto x) SYCLONE_INLINE_LAMBDA {
        store(points[x], to + std::int64_t{x} * width * p.inputs + index);
      });
    }
  }
}

void run_filter(const WinogradFilter& kernel, std::int64_t task) {
  visit_tile(kernel.problem.tile, [&]<int Outputs, int Taps>() HWY_ATTR {
    for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item)
      transform_filter_panel<Outputs + Taps - 1, Taps>(kernel.problem, item * panel);
  });
}

/// Writes each position's channels, `stride` apart. Returns the sum of the inputs' squares.
template <int Points>
HWY_NOINLINE float transform_input(const ProductProblem& p, const Patch& patch, float* to,
                                   std::int64_t stride) {
  std::array<std::array<const float*, Points>, Points> pixels;  // [x][y]
  for (int y = 0; y < Points; ++y) {
    for (int x = 0; x < Points; ++x) pixels[x][y] = patch.input(y, x);
  }
  Vec energy = splat(0);
  HWY_ALIGN std::array<float, std::size_t{Points} * Points * chunk> half;
  for (int first = 0; first < p.depth; first += chunk) {
    const int size = std::min(chunk, p.depth - first);
    for (int x = 0; x < Points; ++x) {
      const std::array<const float*, Points> from = pixels[x];
      for_each_vector(size, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
        Line<Points> line;
        unrolled<Points>(
            [&](auto y) SYCLONE_INLINE_LAMBDA { line[y] = load(from[y] + first + index, count); });
        Vec squares = hn::Mul(line[0], line[0]);
        unrolled<Points - 1>([&](auto y) SYCLONE_INLINE_LAMBDA {
          squares = hn::MulAdd(line[y + 1], line[y + 1], squares);
        });
        energy = hn::Add(energy, squares);
        line = Transforms<Points>::input(line);
        unrolled<Points>([&](auto y) SYCLONE_INLINE_LAMBDA {
          store(line[y], &half[(y * Points + x) * chunk + index]);
        });
      });
    }
    for (int y = 0; y < Points; ++y) {
      float* const row = to + y * Points * stride + first;
      for (int index = 0; index < size; index += lanes) {
        Line<Points> line;
        unrolled<Points>([&](auto x) SYCLONE_INLINE_LAMBDA {
          line[x] = load(&half[(y * Points + x) * chunk + index]);
        });
        line = Transforms<Points>::input(line);
        unrolled<Points>([&](auto x)
                             SYCLONE_INLINE_LAMBDA { store(line[x], row + x * stride + index); });
      }
    }
  }
  return hn::ReduceSum(tag, energy);
}

/// Reads each position's `columns` products, `stride` apart.
template <int Points, int Outputs>
HWY_NOINLINE void transform_output(const ProductProblem& p, const Patch& patch, int column,
                                   int columns, const float* from, std::int64_t stride) {
  using Transform = Transforms<Points>;
  const std::int64_t pitch = p.c_row_stride;
  const int down = patch.down;
  const int across = patch.across;
  const auto position_of = [&](int y) { return patch.output_row(y) * pitch + column; };
  for (int y = 0; y < down; ++y) {
    for (int x = 0; x < across; ++x) prefetch(p.c.as<float>() + position_of(y) + x * pitch, width);
  }
  HWY_ALIGN std::array<float, std::size_t{Outputs} * Points * width> half;
  for (int x = 0; x < Points; ++x) {
    for (int index = 0; index < columns; index += lanes) {
      Line<Points> line;
      unrolled<Points>([&](auto y) SYCLONE_INLINE_LAMBDA {
        line[y] = load(from + (y * Points + x) * stride + index);
      });
      const Line<Outputs> results = Transform::template output<Outputs>(line);
      unrolled<Outputs>([&](auto y) SYCLONE_INLINE_LAMBDA {
        store(results[y], &half[(y * Points + x) * width + index]);
      });
    }
  }
  const Epilogue epilogue = p.epilogue;
  for (int y = 0; y < down; ++y) {
    const std::int64_t position = position_of(y);
    float* const c = p.c.as<float>() + position;
    for_each_vector(columns, [&](std::int64_t index, std::int64_t count) SYCLONE_INLINE_LAMBDA {
      Line<Points> line;
      unrolled<Points>([&](auto x) SYCLONE_INLINE_LAMBDA {
        line[x] = load(&half[(y * Points + x) * width + index]);
      });
      const Line<Outputs> results = Transform::template output<Outputs>(line);
      if (HWY_LIKELY(across == Outputs)) {
        Registers<Outputs, 1> pixels;
        pixels.for_each([&](Vec& value, int x, int) SYCLONE_INLINE_LAMBDA { value = results[x]; });
        pixels.finish(epilogue, column + index, position + index, pitch, static_cast<int>(count));
        pixels.store_to(c + index, pitch, static_cast<int>(count));
        return;
      }
      unrolled<Outputs - 1>([&](auto x) SYCLONE_INLINE_LAMBDA {
        if (x >= across) return;
        Registers<1, 1> pixel{results[x]};
        pixel.finish(epilogue, column + index, position + x * pitch + index, 0,
                     static_cast<int>(count));
        pixel.store_to(c + x * pitch + index, 0, static_cast<int>(count));
      });
    });
    for (int x = 0; x < across && epilogue.activation.kind > Activation::Kind::clamp; ++x)
      finish_stored(epilogue, c + x * pitch, columns);
  }
}

struct Workspace {
  std::int64_t block;  ///< Whose transformed inputs it holds.
  std::array<bool, Winograd::max_block_tiles> has_outliers;
  alignas(allocation_alignment)
      std::array<float, (scratch_bytes - allocation_alignment) / sizeof(float)> floats;
};

template <int Points, int Outputs>
void convolve_tiles(const Winograd& kernel, std::int64_t task) {
  constexpr int positions = Points * Points;
  constexpr int line_floats = 16;
  const ProductProblem& p = kernel.direct.problem;
  const std::int64_t block = task / kernel.column_groups;
  const Share tiles(block, kernel.tile_blocks, kernel.tiles, 1);

  // An odd number of cache lines between positions spreads them over the cache's sets.
  const auto spread = [](std::int64_t size) {
    return (ceil_div(size, line_floats) | 1) * line_floats;
  };
  const std::int64_t pitch = spread(p.depth);
  const std::int64_t inputs_stride = spread(tiles.size * pitch);
  const std::int64_t products_stride = spread(std::int64_t{tiles.size} * width);
  Workspace& memory = *scratch<Workspace>();
  float* const products = memory.floats.data();
  float* const inputs = products + positions * products_stride;
  if (!resume_scratch(&kernel) || memory.block != block) {
    for (int tile = 0; tile < tiles.size; ++tile) {
      const Patch patch(kernel, tiles.first + tile);
      const float energy = transform_input<Points>(p, patch, inputs + tile * pitch, inputs_stride);
      memory.has_outliers[tile] = has_outlier(kernel, patch, energy);
    }
    memory.block = block;
  }

  const auto column = static_cast<int>(task % kernel.column_groups * width);
  const int columns = std::min(width, p.n - column);
  const float* b = kernel.transformed_filter + std::int64_t{column} * positions * p.depth;
  for (int position = 0; position < positions; ++position) {
    Strips strips{.segment_depth = p.depth,
                  .b = b,
                  .panel_stride = std::int64_t{p.depth} * panel,
                  .c = products + position * products_stride,
                  .c_stride = width};
    b += std::int64_t{width} * p.depth;
    strips.prefetch(b, tiles.size);
    multiply_rows(strips, inputs + position * inputs_stride, pitch, tiles.size,
                  round_up(columns, lanes));
  }
  for (int tile = 0; tile < tiles.size; ++tile) {
    const Patch patch(kernel, tiles.first + tile);
    if (HWY_UNLIKELY(memory.has_outliers[tile])) {
      convolve_directly(kernel, patch, column, columns);
    } else {
      transform_output<Points, Outputs>(p, patch, column, columns,
                                        products + std::int64_t{tile} * width, products_stride);
    }
  }
}

void run_winograd(const Winograd& kernel, std::int64_t task) {
  visit_tile(kernel.tile, [&]<int Outputs, int Taps>() HWY_ATTR {
    convolve_tiles<Outputs + Taps - 1, Outputs>(kernel, task);
  });
}

template <int Points, int Outputs>
void transform_factors(const WinogradFactors& kernel, std::int64_t tile) {
  const ProductProblem& p = kernel.forward.direct.problem;
  const Patch patch(kernel.forward, tile);
  float* const inputs = kernel.inputs + tile * p.depth;
  const std::int64_t inputs_stride = kernel.position_stride(p.depth);
  float* const to = kernel.seeds + tile * p.n;
  const std::int64_t stride = kernel.position_stride(p.n);
  kernel.has_outliers[tile] =
      has_outlier(kernel.forward, patch, transform_input<Points>(p, patch, inputs, inputs_stride));
  if (HWY_UNLIKELY(kernel.has_outliers[tile])) {
    for (int position = 0; position < Points * Points; ++position) {
      std::fill_n(inputs + position * inputs_stride, p.depth, 0.0F);
      std::fill_n(to + position * stride, p.n, 0.0F);
    }
    return;
  }
  const std::int64_t across = p.window.x.output.value();
  const float* from = p.b.as<float>() + patch.output_row(0) * p.n;
  for (int channel = 0; channel < p.n; channel += lanes) {
    multiply_square<Points, Outputs, point_of_output<Points, Outputs>>(
        [&](int y, int x) SYCLONE_INLINE_LAMBDA {
          const bool is_inside = y < patch.down && x < patch.across;
          return is_inside ? load(from + (y * across + x) * p.n + channel) : splat(0);
        },
        [&](int y, int x, Vec point)
            SYCLONE_INLINE_LAMBDA { store(point, to + (y * Points + x) * stride + channel); });
  }
}

void run_factors(const WinogradFactors& kernel, std::int64_t task) {
  visit_tile(kernel.forward.tile, [&]<int Outputs, int Taps>() HWY_ATTR {
    for (auto tile = kernel.chunks.begin(task); tile < kernel.chunks.end(task); ++tile)
      transform_factors<Outputs + Taps - 1, Outputs>(kernel, tile);
  });
}

void run_filter_gradient(const WinogradFilterGradient& kernel, std::int64_t task) {
  const Winograd& forward = kernel.forward;
  const ProductProblem& p = forward.direct.problem;
  const std::int64_t inputs = p.depth;
  visit_tile(forward.tile, [&]<int Outputs, int Taps>() HWY_ATTR {
    constexpr int points = Outputs + Taps - 1;
    for (auto output = kernel.chunks.begin(task); output < kernel.chunks.end(task); ++output) {
      for (std::int64_t input = 0; input < inputs; input += lanes) {
        multiply_square<Taps, points, tap_of_point<points, Taps>>(
            [&](std::int64_t y, int x) SYCLONE_INLINE_LAMBDA {
              return load(kernel.sums + ((y * points + x) * p.n + output) * inputs + input);
            },
            [&](int y, int x, Vec tap) SYCLONE_INLINE_LAMBDA {
              store(tap, kernel.gradient + ((output * Taps + y) * Taps + x) * inputs + input);
            });
      }
    }
  });
  for (int tile = 0; tile < forward.tiles; ++tile) {
    if (!kernel.has_outliers[tile]) continue;
    const Patch patch(forward, tile);
    for (auto output = kernel.chunks.begin(task); output < kernel.chunks.end(task); ++output)
      correlate_directly(forward, patch, p.b.as<float>() + output,
                         kernel.gradient + output * p.k());
  }
}

int get_width() { return width; }

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_filter);
HWY_EXPORT(run_winograd);
HWY_EXPORT(run_factors);
HWY_EXPORT(run_filter_gradient);
HWY_EXPORT(get_width);

void WinogradFilter::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_filter)(*this, task); }
void Winograd::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_winograd)(*this, task); }
void WinogradFactors::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_factors)(*this, task);
}
void WinogradFilterGradient::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_filter_gradient)(*this, task);
}
int winograd_width() { return HWY_DYNAMIC_DISPATCH(get_width)(); }

}  // namespace syclone::cpu
#endif
