// NVIDIA's driver, loaded at run time so that the module needs nothing of CUDA to load.
#pragma once

#include <cuda.h>

#include <string_view>

namespace syclone::cuda {

// clang-format off
#define SYCLONE_DRIVER_FUNCTIONS(X) \
  X(cuGetErrorString) \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) \
  X(cuDeviceTotalMem) X(cuMemGetInfo) X(cuDriverGetVersion) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemcpyAsync) \
  X(cuPointerGetAttribute) \
  X(cuModuleLoadData) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx) \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) \
  X(cuStreamGetId) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) \
  X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphInstantiateWithFlags) \
  X(cuGraphExecKernelNodeSetParams) X(cuGraphExecDestroy) X(cuGraphLaunch) \
  X(cuFuncGetAttribute) X(cuEventElapsedTime) \
  X(cuGraphAddDependencies) X(cuGraphKernelNodeSetAttribute) \
  X(cuOccupancyMaxPotentialClusterSize) \
  X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col)
// clang-format on

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define SYCLONE_DECLARE(name) decltype(&::name) name;
  SYCLONE_DRIVER_FUNCTIONS(SYCLONE_DECLARE)
#undef SYCLONE_DECLARE

  decltype(&::cuGraphAddDependencies_v2) add_typed_dependencies;  ///< Null before driver 545.
};

/// The started driver. Throws `NoDevice` if there is no GPU, and `Error` if the driver fails.
const Driver& driver();

/// Throws `Error` for a failure to do `what`.
void check(CUresult result, std::string_view what);

/// Makes a context current for a scope, and then leaves the caller's as it was.
/// Failure shows in the next call to the driver, so that destructors can use it too.
class Scope {
 public:
  explicit Scope(CUcontext context) : pushed_(driver().cuCtxPushCurrent(context) == CUDA_SUCCESS) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
  ~Scope() {
    CUcontext popped = nullptr;
    if (pushed_) driver().cuCtxPopCurrent(&popped);
  }

 private:
  bool pushed_;
};

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace syclone::cuda
