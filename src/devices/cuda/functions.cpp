#include "devices/cuda/functions.hpp"

#include "core/error.hpp"

namespace syclone::cuda {

CUfunction Functions::load(const Launch& launch) {
  const std::string symbol = concat("_ZTS", launch.symbol());
  const std::vector<const void*> images = kernel_images();
  for (std::size_t index = 0; index < images.size(); ++index) {
    if (index == modules_.size()) {
      CUmodule module = nullptr;
      check(driver().cuModuleLoadData(&module, images[index]), "load the kernels");
      modules_.push_back(module);
    }
    CUfunction function = nullptr;
    const CUresult result =
        driver().cuModuleGetFunction(&function, modules_[index], symbol.c_str());
    if (result == CUDA_ERROR_NOT_FOUND) continue;
    check(result, "load a kernel");
    return function;
  }
  fail("the cuda module lacks the kernel ", launch.name());
}

CUfunction Functions::find(const Launch& launch) {
  constexpr int default_local_bytes = 48 << 10;
  const std::scoped_lock lock(mutex_);
  auto found = functions_.find(launch.symbol());
  if (found == functions_.end()) {
    found = functions_.emplace(launch.symbol(), Function{load(launch), default_local_bytes}).first;
  }
  Function& function = found->second;
  if (const int bytes = launch.grid().local_bytes; bytes > function.allowed_local_bytes) {
    check(driver().cuFuncSetAttribute(function.handle,
                                      CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
          "give a kernel its shared memory");
    function.allowed_local_bytes = bytes;
  }
  return function.handle;
}

}  // namespace syclone::cuda
