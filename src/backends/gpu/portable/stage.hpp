#pragma once

#include <array>
#include <cstdint>

#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/visit_float.hpp"

namespace syclone::portable {

/// Converts strided rows of floats to dense rows of `T`, padded with zeros to whole vectors.
/// An index is one vector of the output; the three indexers say which.
template <class T>
struct Stage {
  static constexpr int width = vector_bytes / sizeof(T);
  struct alignas(vector_bytes) Vector {
    std::array<T, width> lanes;
  };

  Source input;
  Sink output;
  Indexer input_at;
  Indexer vector_at;
  Indexer column_at;
  std::int32_t columns = 0;
  std::int32_t column_stride = 0;
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const {
    const std::int32_t first = input_at(index);
    const std::int32_t remaining = columns - column_at(index);
    Vector vector{};
    const auto fill = [&]<class Stored>(const Stored* elements) {
      for (int lane = 0; lane < width; ++lane) {
        if (lane < remaining)
          vector.lanes[lane] = convert<T>(elements[first + lane * column_stride]);
      }
    };
    visit_float(input.type, [&]<class Stored>(Stored) { fill(input.as<Stored>()); });
    output.as<Vector>()[vector_at(index)] = vector;
  }
};

using stage_kernels = KernelList<Stage<float>, Stage<Float16>, Stage<BFloat16>>;

}  // namespace syclone::portable
