#include "backends/nvidia/kernel_set.hpp"

#include "backends/gpu/kernel_set.hpp"

namespace syclone::nvidia {

constinit const KernelSet kernels{&gpu::kernels, gpu::preferences, true};
constinit const KernelSet sm90_kernels{&kernels, gpu::preferences, true};

}  // namespace syclone::nvidia
