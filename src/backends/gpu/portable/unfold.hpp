#pragma once

#include <array>
#include <cstdint>

#include "backends/gpu/portable/stage.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::portable {

/// Writes a strided image as [image, output line, padded column, tap along y and channel], with the
/// last axis padded to whole vectors of `T`. A whole window is then one contiguous run.
/// An index is one vector of the output.
template <class T>
struct Unfold {
  using Vector = typename Stage<T>::Vector;

  Source input;
  Sink output;
  std::array<std::int32_t, 4> strides{};  ///< Of the input's image, y, x and channel.
  Window window;
  Divisor channels;
  Divisor vectors;
  Divisor columns;
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const {
    std::uint32_t image = index;
    std::uint32_t first_tap = vectors.peel(image) * Stage<T>::width;
    const std::int32_t x = columns.peel(image) - window.x.pad_before;
    const std::int32_t top = window.y.output.peel(image) * window.y.stride - window.y.pad_before;
    const std::uint32_t start = image * strides[0] + static_cast<std::uint32_t>(x) * strides[2];
    std::int32_t channel = channels.peel(first_tap);
    auto tap = static_cast<std::int32_t>(first_tap);

    Vector vector;
    const auto fill = [&]<class Stored>(const Stored* elements) {
      for (T& lane : vector.lanes) {
        const std::int32_t y = top + tap * window.y.dilation;
        const bool inside =
            tap < window.y.kernel.value() && window.y.contains(y) && window.x.contains(x);
        // Reading something in any case lets a GPU have all the loads in flight.
        const Stored value = elements[inside ? static_cast<std::int32_t>(start) + y * strides[1] +
                                                   channel * strides[3]
                                             : 0];
        lane = convert<T>(inside ? convert<float>(value) : 0);
        const bool wraps = ++channel == channels.value();
        channel = wraps ? 0 : channel;
        tap += wraps ? 1 : 0;
      }
    };
    visit_float(input.type, [&]<class Stored>(Stored) { fill(input.as<Stored>()); });
    output.as<Vector>()[index] = vector;
  }
};

using unfold_kernels = KernelList<Unfold<float>, Unfold<Float16>, Unfold<BFloat16>>;

}  // namespace syclone::portable
