// What GPU kernels do with runs of floats.
#pragma once

#include <cstdint>
#include <sycl/sycl.hpp>

#include "backends/gpu/kernels.hpp"
#include "core/scalar.hpp"
#include "ops/kernels/epilogue.hpp"
#include "ops/kernels/run.hpp"

namespace syclone::gpu {

using Quad = Floats<quad>;

/// A vector of any type, which the compiler loads in one piece.
using Bits = sycl::vec<std::uint32_t, vector_bytes / 4>;

template <class Stored, int Width = vector_bytes / sizeof(Stored)>
Floats<Width> unpack(const Bits& bits) {
  return convert_run<float>(sycl::bit_cast<Run<Stored, Width>>(bits));
}

template <int Width>
void activate(const Activation& activation, Floats<Width>& values) {
  activation.visit([&](const auto& function) {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) values[lane] = function(values[lane]);
  });
}

/// `Epilogue::operator()` on a run, with the bias and the residual already loaded.
template <int Width>
Floats<Width> finish(const Epilogue& epilogue, Floats<Width> sums, const Floats<Width>& bias,
                     const Floats<Width>& residual) {
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    sums[lane] = sums[lane] * epilogue.scale + bias[lane] + residual[lane];
  }
  activate(epilogue.activation, sums);
  return sums;
}

}  // namespace syclone::gpu
