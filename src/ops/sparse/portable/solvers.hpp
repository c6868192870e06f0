// What solvers do with dense vectors and small dense matrices.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "ops/kernels/block_jacobi.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/run.hpp"
#include "ops/kernels/sparse.hpp"

namespace syclone::portable {

/// An index is a part of a row.
template <class Arithmetic, class Storage>
struct Dots {
  DotsProblem<Arithmetic, Storage> problem;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const auto& p = problem;
    const std::int32_t part = index % p.parts;
    const std::int64_t row = index / p.parts * p.row_stride;
    const std::int32_t first = part * p.part_length;
    Arithmetic sum = 0;
    for (std::int32_t at = first; at < first + p.length_of(part); ++at)
      sum += p.vector.data != nullptr ? p.matrix[row + at] * p.vector[at] : p.matrix[row + at];
    p.sums.store(index, sum);
  }
};

/// A linear combination. An index is a vector's worth of elements.
template <class T>
struct Combine {
  static constexpr int max_terms = 8;
  static constexpr int width = vector_bytes / sizeof(T);
  using Lanes = Run<T, width>;

  std::array<T, max_terms> factors;
  std::array<const Lanes*, max_terms> vectors;
  int terms;
  Lanes* result;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    Lanes sums{};
    for (int term = 0; term < terms; ++term) {
      const Lanes loaded = vectors[term][index];
      SYCLONE_UNROLL
      for (int lane = 0; lane < width; ++lane)
        sums[lane] = sums[lane] + factors[term] * loaded[lane];
    }
    result[index] = sums;
  }
};

/// A small square matrix in memory, whose elements lie `step` apart, so that neighbouring
/// work-items can read neighbouring addresses.
struct SmallMatrix {
  double& operator()(int row, int column) const { return data[(row * size + column) * step]; }

  /// The largest sum of a column's magnitudes, or NaN.
  [[nodiscard]] double norm() const {
    double largest = 0;
    for (int column = 0; column < size; ++column) {
      double sum = 0;
      for (int row = 0; row < size; ++row) sum += magnitude((*this)(row, column));
      if (sum > largest || sum != sum) largest = sum;
    }
    return largest;
  }

  /// By Gauss-Jordan elimination with partial pivoting, in place. False if a pivot is zero.
  [[nodiscard]] bool invert() const {
    const SmallMatrix& a = *this;
    std::array<std::uint8_t, PackedBlocks::max_size> pivots{};
    for (int k = 0; k < size; ++k) {
      int best = k;
      for (int row = k + 1; row < size; ++row)
        best = magnitude(a(row, k)) > magnitude(a(best, k)) ? row : best;
      if (a(best, k) == 0) return false;
      pivots[k] = static_cast<std::uint8_t>(best);
      for (int column = 0; best != k && column < size; ++column)
        std::swap(a(k, column), a(best, column));
      const double inverse = 1 / a(k, k);
      a(k, k) = 1;
      for (int column = 0; column < size; ++column) a(k, column) *= inverse;
      for (int row = 0; row < size; ++row) {
        const double factor = a(row, k);
        if (row == k || factor == 0) continue;
        a(row, k) = 0;
        for (int column = 0; column < size; ++column) a(row, column) -= factor * a(k, column);
      }
    }
    for (int k = size - 1; k >= 0; --k) {
      for (int row = 0; pivots[k] != k && row < size; ++row)
        std::swap(a(row, k), a(row, pivots[k]));
    }
    return true;
  }

  static double magnitude(double x) { return x < 0 ? -x : x; }

  double* data;
  std::int64_t step;
  int size;
};

/// Room for many of them: `interleaved` at a time lie side by side.
struct SmallMatrices {
  SmallMatrix operator[](std::uint32_t index) const {
    const std::int64_t lane = index % interleaved;
    return {data + (index - lane) * size * size + lane, interleaved, size};
  }

  double* data;
  std::int32_t size;
  std::int32_t interleaved;
};

// These three compute in float64 whatever they read, which their names say as all kernels' do.

/// An index is a diagonal block. A complex entry becomes a real block of two by two.
template <class T, class Arithmetic = double>
struct InvertBlocks {
  SparseRows<T> matrix;
  SmallMatrices inverses;
  BlockFormat* formats;
  std::int32_t rows;
  std::int32_t parts;  ///< Of a number.
  bool adapts;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const SmallMatrix block = inverses[index];
    extract(static_cast<std::int32_t>(index) * (block.size / parts), block);
    const double norm = block.norm();
    formats[index] = block.invert() ? choose(norm, block.norm()) : BlockFormat::singular;
  }

  void extract(std::int32_t first, const SmallMatrix& block) const {
    const std::int32_t side = block.size / parts;
    for (int row = 0; row < block.size; ++row) {
      for (int column = 0; column < block.size; ++column)
        block(row, column) = row == column && row / parts >= rows - first ? 1 : 0;
    }
    for (std::int32_t row = 0; row < side && row < rows - first; ++row) {
      for (auto at = matrix.offsets[first + row]; at < matrix.offsets[first + row + 1]; ++at) {
        const std::int32_t column = matrix.indices[at] - first;
        if (column < 0 || column >= side) continue;
        block(row * parts, column * parts) = matrix.values[at * parts];
        if (parts == 1) continue;
        block(2 * row + 1, 2 * column + 1) = matrix.values[2 * at];
        block(2 * row + 1, 2 * column) = matrix.values[2 * at + 1];
        block(2 * row, 2 * column + 1) = -matrix.values[2 * at + 1];
      }
    }
  }

  /// A format serves if it holds the inverse's norm, and if its rounding, which the condition
  /// number amplifies, leaves the block times its inverse this near to the identity.
  [[nodiscard]] BlockFormat choose(double norm, double inverse_norm) const {
    constexpr double accuracy = 0.05;
    const double condition = norm * inverse_norm;
    const auto serves = [&](double roundoff, double smallest, double largest) {
      return adapts && condition * roundoff < accuracy && inverse_norm < largest &&
             inverse_norm > smallest * inverses.size;
    };
    if (!(condition < std::numeric_limits<double>::infinity())) return BlockFormat::singular;
    if (serves(0x1p-11, 0x1p-14, 0x1p15)) return BlockFormat::float16;
    if (serves(0x1p-8, 0x1p-126, 0x1p127)) return BlockFormat::float32_in_16;
    if (serves(0x1p-5, 0x1p-1022, 0x1p1023)) return BlockFormat::float64_in_16;
    if (serves(0x1p-24, 0x1p-126, 0x1p127)) return BlockFormat::float32;
    if (serves(0x1p-21, 0x1p-1022, 0x1p1023)) return BlockFormat::float64_in_32;
    return BlockFormat::float64;
  }
};

/// An index is a row of a block.
template <class Arithmetic = double>
struct PackBlocks {
  SmallMatrices inverses;
  PackedBlocks blocks;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t block = index / blocks.size;
    const std::int32_t row = index % blocks.size;
    const SmallMatrix inverse = inverses[block];
    visit_format(blocks.formats[block], [&]<class Stored>(Stored) {
      for (int column = 0; column < blocks.size; ++column)
        blocks.block<Stored>(block)[column * blocks.size + row] = Stored(inverse(row, column));
    });
  }
};

/// An index is an element of [row, side].
template <class T, class Arithmetic = double>
struct ApplyBlocks {
  BlockJacobiProblem<T> problem;
  Divisor size;
  Divisor sides;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const PackedBlocks& blocks = problem.blocks;
    std::uint32_t block = index;
    sides.peel(block);
    const std::int32_t row = size.peel(block);
    const T* x = problem.x + (index - row * sides.value());
    const auto columns = std::min<std::int32_t>(blocks.size, problem.length - block * blocks.size);
    Arithmetic sum = 0;
    visit_format(blocks.formats[block], [&]<class Stored>(Stored) {
      const Accessor<Arithmetic, Stored> inverse{blocks.block<Stored>(block) + row};
      for (int column = 0; column < columns; ++column)
        sum += inverse[column * blocks.size] * x[column * sides.value()];
    });
    problem.result[index] = static_cast<T>(sum);
  }
};

/// Inverts small lower triangles. An index is a column of one of them.
template <class T>
struct InvertTriangles {
  const T* triangles;
  T* inverses;
  std::int32_t* singular_row;
  std::int32_t size;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::int32_t column = index % size;
    const std::int64_t start = std::int64_t{index - column} * size;
    const T* a = triangles + start;
    T* x = inverses + start + column;
    if (a[column * size + column] == 0) *singular_row = static_cast<std::int32_t>(index);
    for (std::int32_t row = 0; row < size; ++row) {
      T rest = row == column ? 1 : 0;
      for (std::int32_t k = column; k < row; ++k) rest -= a[row * size + k] * x[k * size];
      x[row * size] = row < column ? 0 : rest / a[row * size + row];
    }
  }
};

using solvers_kernels =
    KernelList<Dots<float, float>, Dots<double, float>, Dots<double, double>, Combine<float>,
               Combine<double>, Combine<Complex<float>>, Combine<Complex<double>>,
               InvertBlocks<float>, InvertBlocks<double>, PackBlocks<>, ApplyBlocks<float>,
               ApplyBlocks<double>, InvertTriangles<float>, InvertTriangles<double>>;

}  // namespace syclone::portable
