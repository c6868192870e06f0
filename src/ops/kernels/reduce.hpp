// Reductions, and the normalisations that are built on them.
#pragma once

#include <cstdint>
#include <limits>

#include "core/scalar.hpp"
#include "core/shape.hpp"
#include "ops/kernels/epilogue.hpp"
#include "ops/kernels/function.hpp"

namespace syclone {

/// A dense array as lines along one of its axes.
struct Lines {
  static Lines along(const Extents& shape, std::int64_t axis) {
    const std::span sizes(shape.data(), shape.size());
    return {to_int32(element_count(sizes.first(axis))), to_int32(sizes[axis]),
            to_int32(element_count(sizes.subspan(axis + 1)))};
  }

  std::int32_t outer = 0;
  std::int32_t length = 0;
  std::int32_t inner = 0;
};

/// Reduces the middle axis of a dense [outer, length, inner] array.
struct ReduceProblem {
  Fn fn = Fn::add;    ///< `add`, `mul`, `maximum` or `minimum`.
  bool mean = false;  ///< Divides by `length`.
  Source input;
  Sink output;
  std::int32_t outer = 0;
  std::int32_t length = 0;
  std::int32_t inner = 0;
};

/// The first level of sums over the middle axis of [outer, length, inner]. Each part of `part_rows`
/// rows gives partial[outer, part, inner].
struct PartialSumProblem {
  enum class Kind : std::uint8_t {
    plain,
    products,  ///< With `factors`, which have the input's shape.

    /// Of the differences from a pivot (see pivot.hpp), and of their squares, as
    /// partial[outer, part, 2, inner]. With `factors`, the two sums are of those and of their
    /// products with the differences.
    moments,
  };

  Kind kind = Kind::plain;
  Source input;
  Source factors;
  float* partial = nullptr;
  std::int32_t outer = 0;
  std::int32_t length = 0;
  std::int32_t inner = 0;
  std::int32_t part_rows = 0;
  float scale = 1;

  [[nodiscard]] std::int32_t parts() const { return ceil_div(length, part_rows); }
  [[nodiscard]] std::int32_t sums() const { return kind == Kind::moments ? 2 : 1; }
};

/// What reducing no elements with `fn` gives.
template <class T>
constexpr T neutral_element(Fn fn) {
  using Limits = std::numeric_limits<T>;
  switch (fn) {
    case Fn::mul: return 1;
    case Fn::maximum: return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    case Fn::minimum: return Limits::has_infinity ? Limits::infinity() : Limits::max();
    default: return 0;
  }
}

/// Normalises each row of a dense matrix.
struct NormalizeProblem {
  enum class Kind : std::uint8_t { softmax, log_softmax, layer_norm };

  Kind kind = Kind::softmax;
  Source input;
  Sink output;
  std::int32_t rows = 0;
  std::int32_t columns = 0;

  // For `layer_norm`.
  const float* scale = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
};

/// Writes the gradient of each row to `output`. The input is a softmax's result, or a layer norm's
/// operand.
struct NormalizeGradientProblem {
  NormalizeProblem forward;
  Source seed;
};

/// See `ops::RmsNorm`. All is dense.
struct RmsNormProblem {
  Source input;
  const float* scale = nullptr;
  Source residual;  ///< Or null.
  Sink output;
  std::int32_t rows = 0;
  std::int32_t columns = 0;
  float epsilon = 0;
};

/// Normalises each group of channels over all pixels of an image. Both are [image, pixel, channel].
struct GroupNormProblem {
  Source input;
  Sink output;
  const float* scale = nullptr;  ///< For each channel, like the bias.
  const float* bias = nullptr;
  std::int32_t images = 0;
  std::int32_t pixels = 0;
  std::int32_t channels = 0;
  std::int32_t group_channels = 0;
  float epsilon = 0;
  Activation activation;
};

}  // namespace syclone
