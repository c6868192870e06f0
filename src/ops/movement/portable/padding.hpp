#pragma once

#include <array>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"

namespace syclone::portable {

/// Reshapes between two dense, padded tensors. An index is an element of the result.
struct Repad {
  Source input;
  Sink output;
  const std::int64_t* sizes = nullptr;  ///< The actual shapes of the input, and then of the result.
  std::array<std::int32_t, max_rank> input_strides{};
  std::array<Divisor, max_rank> output_extents{};
  int input_rank = 0;
  int output_rank = 0;
  int width = 0;  ///< Of an element, in bytes.
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const {
    std::uint32_t rest = index;
    std::uint32_t place = 0;  // In row-major order, without the padding.
    std::uint32_t stride = 1;
    for (int axis = output_rank - 1; axis >= 0; --axis) {
      const auto size = static_cast<std::uint32_t>(sizes[input_rank + axis]);
      const auto at = static_cast<std::uint32_t>(output_extents[axis].peel(rest));
      if (at >= size) return;
      place += at * stride;
      stride *= size;
    }
    std::int64_t from = 0;
    for (int axis = input_rank - 1; axis >= 0; --axis) {
      const auto size = static_cast<std::uint32_t>(sizes[axis]);
      from += std::int64_t{place % size} * input_strides[axis];
      place /= size;
    }
    for (int byte = 0; byte < width; ++byte)
      output.as<std::uint8_t>()[std::int64_t{index} * width + byte] =
          input.as<std::uint8_t>()[from * width + byte];
  }
};

/// Copies `input` into `cache`, from a position on that the device holds.
template <class T>
struct Append {
  Source input;
  Sink cache;
  Source starts;
  Indexer input_at;
  Indexer cache_at;
  Indexer start_at;
  std::int32_t stride = 0;      ///< Of the cache, along the axis.
  std::int32_t last_start = 0;  ///< The last at which the input fits.
  std::int32_t* fault_flag = nullptr;
  std::int32_t fault = 0;
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const {
    const auto start = starts.load<std::int64_t>(start_at(index));
    if (start < 0 || start > last_start) return raise_flag(fault_flag, fault);
    cache.store(cache_at(index) + start * stride, input.load<T>(input_at(index)));
  }
};

using padding_kernels =
    KernelList<Repad, Append<float>, Append<double>, Append<std::int64_t>, Append<std::uint64_t>>;

}  // namespace syclone::portable
