#pragma once

#include <array>
#include <cstdint>

#include "ops/kernels/index.hpp"

namespace syclone::portable {

/// Writes bytes that it carries itself. An index is one byte.
struct Literal {
  std::array<std::uint8_t, 512> bytes{};
  std::uint8_t* output = nullptr;
  std::uint32_t count = 0;

  void operator()(std::uint32_t index) const { output[index] = bytes[index]; }
};

using literal_kernels = KernelList<Literal>;

}  // namespace syclone::portable
