#include "backends/gpu/kernel_set.hpp"

namespace syclone::gpu {

constinit const KernelSet kernels{&portable_kernels, preferences};

}  // namespace syclone::gpu
