#pragma once

#include <array>
#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/function.hpp"
#include "ops/kernels/index.hpp"

namespace syclone::portable {

/// Turns tuples of indices into positions, and makes the run fail for one that is out of range.
struct Lookup {
  struct Axis {
    std::int32_t extent = 0;
    std::int32_t stride = 0;
  };

  Source indices;
  std::int32_t tuple_stride = 0;
  int tuple_length = 0;
  std::array<Axis, max_rank> axes{};
  std::int32_t* fault_flag = nullptr;
  std::int32_t fault = 0;

  /// Adds the offset that the tuple at `tuple` names to `position`, unless it is out of range.
  bool advance(std::int32_t tuple, std::int64_t& position) const {
    for (int item = 0; item < tuple_length; ++item) {
      const Axis& axis = axes[item];
      const auto wanted = indices.load<std::int64_t>(tuple + item * tuple_stride);
      if (wanted < -axis.extent || wanted >= axis.extent) {
        raise_flag(fault_flag, fault);
        return false;
      }
      position += (wanted < 0 ? wanted + axis.extent : wanted) * axis.stride;
    }
    return true;
  }
};

/// Copies units of `width` bytes from positions that tuples of indices help to decide.
struct Gather {
  Source data;
  Sink output;
  Lookup lookup;
  Indexer data_at;  ///< Along the axes that are not looked up.
  Indexer tuple_at;
  int width = 0;
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const {
    std::int64_t position = data_at(index);
    if (!lookup.advance(tuple_at(index), position)) return;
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

/// Folds updates into `data`, or with `identity` stores them. An index is a lane: its updates can
/// meet no other lane's, and it applies them in order, so repeated indices have one outcome.
template <class T>
struct Scatter {
  Fn fn = Fn::identity;
  Sink data;
  Source updates;
  Lookup lookup;
  Indexer data_at;
  Indexer tuple_of_lane;
  Indexer tuple_of_step;
  Indexer update_of_lane;
  Indexer update_of_step;
  std::uint32_t steps = 0;
  std::uint32_t count = 0;

  void operator()(std::uint32_t lane) const {
    for (std::uint32_t step = 0; step < steps; ++step) {
      std::int64_t position = data_at(lane);
      if (!lookup.advance(tuple_of_lane(lane) + tuple_of_step(step), position)) return;
      const T update = updates.load<T>(update_of_lane(lane) + update_of_step(step));
      data.store(position, fn == Fn::identity
                               ? update
                               : fold(fn, Source{data.data, data.type}.load<T>(position), update));
    }
  }
};

using gather_kernels = KernelList<Gather, Scatter<float>, Scatter<double>, Scatter<std::int64_t>,
                                  Scatter<std::uint64_t>>;

}  // namespace syclone::portable
