// Products of 8-bit factors on Hopper, and the rounding of their float8 operands.
#include <cstdint>

#include "backends/nvidia/sm90/gemm.hpp"

namespace syclone::gpu {

void run(const EncodeFloat8& p, const WorkItem& item) {
  constexpr int width = EncodeFloat8::width;
  const std::uint32_t first = item.index() * width;
  if (first >= p.size) return;
  const Floats<width> values = load_run<width>(p.input, first);
  Run<std::uint16_t, width / 2> pairs;
#pragma unroll
  for (int index = 0; index < width; index += 2)
    pairs[index / 2] = hopper::to_float8(values[index] * p.scale, values[index + 1] * p.scale);
  *reinterpret_cast<Bits*>(p.output + first) = sycl::bit_cast<Bits>(pairs);
}

namespace {
[[maybe_unused]] const bool has_byte_gemm_kernels =
    register_kernels(hopper_byte_gemms{}) && register_kernels(KernelList<EncodeFloat8>{});
}

}  // namespace syclone::gpu
