// Floats of eight bits and fewer.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "core/scalar.hpp"
#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"
#include "syclone/dtype.hpp"

namespace syclone::portable {

struct FloatCode : MinifloatFormat {
  [[nodiscard]] float decode(int code) const {
    const int magnitude = sign == 0 ? code : code & (sign - 1);
    if (code == nan || (magnitude > largest && magnitude != infinity))
      return std::numeric_limits<float>::quiet_NaN();
    if (sign == 0) return math::ldexp(1.0F, code - bias);
    const int exponent = std::max(magnitude >> mantissa_bits, 1);
    const float value =
        magnitude == infinity
            ? std::numeric_limits<float>::infinity()
            : math::ldexp(static_cast<float>(magnitude - ((exponent - 1) << mantissa_bits)),
                          exponent - bias - mantissa_bits);
    return (code & sign) != 0 ? -value : value;
  }
};

/// Rounds to the nearest code, ties to even. Powers of two round by `carry` instead.
struct Encode {
  Source input;
  std::uint8_t* output;
  FloatCode format;
  bool saturates;
  std::uint32_t carry;  ///< What is added to a float's bits before its mantissa is dropped.
  std::uint32_t count;

  void operator()(std::uint32_t index) const {
    output[index] = static_cast<std::uint8_t>(encode(input.load<float>(index)));
  }

 private:
  [[nodiscard]] int encode(float x) const {
    const auto bits = std::bit_cast<std::uint32_t>(x);
    const std::uint32_t magnitude = bits & 0x7FFFFFFF;
    const int sign = bits != magnitude ? format.sign : 0;
    if (math::isnan(x)) return format.nan == FloatCode::none ? format.sign : format.nan | sign;
    int code = static_cast<int>((magnitude + carry) >> 23);
    if (format.sign == 0 && magnitude <= 0x400000)
      return saturates || magnitude == 0x400000 ? 0 : format.nan;
    if (format.sign != 0) {
      const int exponent = std::max(static_cast<int>(magnitude >> 23) - 127, 1 - format.bias);
      const float steps = math::rint(math::ldexp(math::fabs(x), format.mantissa_bits - exponent));
      code = ((exponent + format.bias - 1) << format.mantissa_bits) +
             static_cast<int>(math::fmin(steps, 256.0F));
    }
    if (code > format.largest) {
      const int beyond = format.infinity == FloatCode::none ? format.nan : format.infinity;
      code = saturates || beyond == FloatCode::none ? format.largest : beyond;
    }
    return code == 0 && format.nan == format.sign ? 0 : code | sign;
  }
};

using quantized_kernels = KernelList<Encode>;

}  // namespace syclone::portable
