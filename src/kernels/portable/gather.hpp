#pragma once

#include <array>
#include <cstdint>

#include "core/scalar.hpp"
#include "kernels/index.hpp"

namespace syclone::portable {

/// Copies units of `width` bytes from positions that tuples of indices help to decide.
struct Gather {
  struct Axis {
    std::int32_t extent = 0;
    std::int32_t stride = 0;  ///< In units.
  };

  Source data;
  Source indices;
  Sink output;
  Indexer data_at;  ///< Along the axes that are not looked up.
  Indexer tuple_at;
  std::int32_t tuple_stride = 0;
  int tuple_length = 0;
  std::array<Axis, max_rank> looked_up{};
  int width = 0;
  std::uint32_t count = 0;
  std::int32_t* fault_flag = nullptr;
  std::int32_t fault = 0;

  void operator()(std::uint32_t index) const {
    std::int64_t position = data_at(index);
    const std::int32_t tuple = tuple_at(index);
    for (int item = 0; item < tuple_length; ++item) {
      const Axis& axis = looked_up[item];
      const auto wanted = indices.load<std::int64_t>(tuple + item * tuple_stride);
      if (wanted < -axis.extent || wanted >= axis.extent) {
        *fault_flag = fault;
        return;
      }
      position += (wanted < 0 ? wanted + axis.extent : wanted) * axis.stride;
    }
    switch (width) {
      case 1: return move<1>(position, index);
      case 2: return move<2>(position, index);
      case 4: return move<4>(position, index);
      case 8: return move<8>(position, index);
      default: return move<16>(position, index);
    }
  }

 private:
  template <int Width>
  void move(std::int64_t from, std::uint32_t to) const {
    struct alignas(Width) Unit {
      std::array<std::uint8_t, Width> bytes;
    };
    output.as<Unit>()[to] = data.as<Unit>()[from];
  }
};

using gather_kernels = KernelList<Gather>;

}  // namespace syclone::portable
