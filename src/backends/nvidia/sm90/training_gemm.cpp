#include "backends/nvidia/sm90/gemm.hpp"

namespace syclone::gpu {
namespace {
[[maybe_unused]] const bool has_training_gemm_kernels = register_kernels(hopper_training_gemms{});
}
}  // namespace syclone::gpu
