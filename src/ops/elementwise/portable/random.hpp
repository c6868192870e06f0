#pragma once

#include <cstdint>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"

namespace syclone::portable {

/// Takes the next number of a counter.
struct Tick {
  std::uint64_t* counter;
  std::uint64_t* taken;
  std::uint32_t count = 1;

  void operator()(std::uint32_t /*index*/) const { *taken = (*counter)++; }
};

/// Floats strictly between 0 and 1, as a hash of a seed, a tick and the index. All devices agree.
struct Uniform {
  std::uint64_t seed;
  const std::uint64_t* tick;
  Sink output;
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    const std::uint64_t bits = split_mix(split_mix(split_mix(seed, 0), *tick), index);
    output.store(index, (static_cast<float>(bits >> 41) + 0.5F) * 0x1p-23F);
  }
};

using random_kernels = KernelList<Tick, Uniform>;

}  // namespace syclone::portable
