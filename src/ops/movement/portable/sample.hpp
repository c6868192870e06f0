#pragma once

#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"

namespace syclone::portable {

/// output[outer, point, inner] folds weight * input[outer, position, inner] over a point's taps.
/// It skips taps of no weight and taps outside the input, and gives zero if all are skipped.
template <class T>
struct Blend {
  Source input;
  const std::int64_t* positions;  ///< [batch, point, tap], as `weights` is.
  const T* weights;
  Sink output;
  Divisor inner;
  Divisor points;
  Divisor outer_per_batch;
  std::int32_t length;
  std::int32_t taps;
  bool takes_maximum;
  std::uint32_t count;

  /// The output lies in runs that divide `inner`. If they have gaps, they are whole vectors.
  Divisor run = inner;
  std::int32_t pitch = run.value();

  [[nodiscard]] std::uint32_t place(std::uint32_t index) const {
    const std::int32_t lane = run.peel(index);
    return index * pitch + lane;
  }

  void operator()(std::uint32_t index) const {
    std::uint32_t rest = index;
    const std::int32_t lane = inner.peel(rest);
    const std::int32_t point = points.peel(rest);
    const std::int64_t first = std::int64_t{rest} * length;
    outer_per_batch.peel(rest);
    const std::int64_t first_tap = (std::int64_t{rest} * points.value() + point) * taps;
    T total = 0;
    bool is_first = true;
    for (std::int64_t tap = first_tap; tap < first_tap + taps; ++tap) {
      if (positions[tap] < 0 || positions[tap] >= length || (weights[tap] == 0 && !takes_maximum))
        continue;
      const T term = weights[tap] * input.load<T>((first + positions[tap]) * inner.value() + lane);
      total = is_first ? term : takes_maximum ? greater(total, term) : total + term;
      is_first = false;
    }
    output.store(place(index), total);
  }
};

using sample_kernels = KernelList<Blend<float>, Blend<double>>;

}  // namespace syclone::portable
