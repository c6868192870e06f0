// The scalar functions whose bodies are pasted into generated kernels. Each reads the 64-bit
// registers %a and %b, and writes %a, with narrower values in the low bits. They are the
// interpreter's own code, and so give its bits.
#pragma once

#include <array>

#include "ops/kernels/function.hpp"
#include "syclone/dtype.hpp"

namespace syclone::cuda {

struct Routine {
  static constexpr std::array arithmetics{DType::float32, DType::float64, DType::int64};
  static constexpr std::array storages{
      DType::float32, DType::float16, DType::bfloat16, DType::float64, DType::int8,
      DType::int16,   DType::int32,   DType::int64,    DType::uint8,   DType::uint16,
      DType::uint32,  DType::uint64,  DType::boolean};

  /// The routines of one arithmetic: each `Fn`, `settle_nan`, and the conversions from and to
  /// each storage.
  static constexpr int settle = static_cast<int>(Fn::shift_right) + 1;
  static constexpr int first_load = settle + 1;
  static constexpr int first_store = first_load + storages.size();
  static constexpr int per_arithmetic = first_store + storages.size();
  static constexpr int count = per_arithmetic * arithmetics.size();
};

/// PTX, which the build embeds. Routine 0x2a is named syclone_routine_2a.
const char* routines_ptx();

}  // namespace syclone::cuda
