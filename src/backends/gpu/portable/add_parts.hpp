#pragma once

#include <cstdint>

#include "ops/kernels/run.hpp"

namespace syclone::portable {

/// Adds up a few dense arrays of floats that follow each other. An index is a run of the result.
struct AddParts {
  static constexpr int width = 4;

  Source input;
  Sink output;
  std::int32_t parts;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    constexpr int in_flight = 4;
    Floats<width> sums{};
    visit_float(input.type, [&]<class Stored>(Stored) {
      for (int first = 0; first < parts; first += in_flight) {
        SYCLONE_UNROLL
        for (int ahead = 0; ahead < in_flight; ++ahead) {
          const std::int64_t part = std::min(first + ahead, parts - 1);
          const auto values = load_run<width>(input.as<Stored>() + (part * count + index) * width);
          SYCLONE_UNROLL
          for (int lane = 0; lane < width; ++lane)
            sums[lane] += first + ahead < parts ? values[lane] : 0;
        }
      }
    });
    store_run(output, std::int64_t{index} * width, sums);
  }
};

using add_parts_kernels = KernelList<AddParts>;

}  // namespace syclone::portable
