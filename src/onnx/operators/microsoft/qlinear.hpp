// Between floats and the integers that the operators of the com.microsoft domain exchange.
#pragma once

#include "ops/build.hpp"

namespace syclone::ops {

/// Both take one scale, and one zero point or null.
inline Value dequantize_whole(Value x, Value scale, Value zero_point = {}) {
  return invoke("DequantizeLinear",
                {x, as_scalar(scale), zero_point ? as_scalar(zero_point) : Value()});
}

inline Value quantize_whole(Value x, DType type, Value scale, Value zero_point = {}) {
  return invoke("QuantizeLinear",
                {x, as_scalar(scale), zero_point ? as_scalar(zero_point) : Value()},
                {{"output_dtype", static_cast<std::int64_t>(type)}});
}

}  // namespace syclone::ops
