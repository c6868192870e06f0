// Loading runs of eight floats of any type, so that many loads are in flight before one is used.
#pragma once

#include "backends/gpu/kernels/floats.hpp"
#include "backends/gpu/norm_gradients.hpp"

namespace syclone::gpu {

using Octet = Floats<octet>;

/// The bits as they lie. Converting them at once would wait for each load in turn.
class RawOctet {
 public:
  RawOctet() = default;

  RawOctet(const Source& source, std::int64_t position) {
    const bool is_wide = source.type == DType::float32;
    const auto* from =
        reinterpret_cast<const Bits*>(source.as<char>() + position * (is_wide ? 4 : 2));
    first_ = from[0];
    if (is_wide) second_ = from[1];
  }

  [[nodiscard]] Octet floats(DType type) const {
    if (type == DType::bfloat16) return unpack<BFloat16>(first_);
    if (type == DType::float16) return unpack<Float16>(first_);
    return sycl::bit_cast<Octet>(std::array{first_, second_});
  }

 private:
  Bits first_{};
  Bits second_{};
};

}  // namespace syclone::gpu
