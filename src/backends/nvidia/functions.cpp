#include "backends/nvidia/functions.hpp"

#include "backends/gpu/kernels.hpp"
#include "core/error.hpp"

namespace syclone::cuda {

Function& Functions::load(const char* symbol) {
  if (const auto found = functions_.find(symbol); found != functions_.end()) return found->second;
  const std::string name = concat("_ZTS", symbol);
  const std::vector<const void*> images = kernel_images();
  Function function;
  for (std::size_t index = 0; index < images.size(); ++index) {
    if (index == modules_.size()) {
      CUmodule module = nullptr;
      check(driver().cuModuleLoadData(&module, images[index]), "load the kernels");
      modules_.push_back(module);
    }
    const CUresult result =
        driver().cuModuleGetFunction(&function.handle, modules_[index], name.c_str());
    if (result == CUDA_ERROR_NOT_FOUND) continue;
    check(result, "load a kernel");
    int architecture = 0;
    check(
        driver().cuFuncGetAttribute(&architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, function.handle),
        "query a kernel");
    function.awaits_inputs = architecture >= 90;
    return functions_[symbol] = function;
  }
  return functions_[symbol];
}

bool Functions::has(const char* symbol) {
  const std::scoped_lock lock(mutex_);
  return load(symbol).handle != nullptr;
}

Function Functions::find(const Launch& launch) {
  const std::scoped_lock lock(mutex_);
  Function& function = load(launch.symbol());
  if (function.handle == nullptr)
    fail<DeviceError>("the cuda module lacks the kernel ", launch.name());
  if (const int bytes = launch.grid().local_bytes; bytes > function.allowed_local_bytes) {
    check(driver().cuFuncSetAttribute(function.handle,
                                      CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
          "give a kernel its shared memory");
    function.allowed_local_bytes = bytes;
  }
  constexpr int portable_cluster_size = 8;
  if (launch.grid().cluster_size > portable_cluster_size) {
    check(driver().cuFuncSetAttribute(function.handle,
                                      CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
          "allow a kernel large clusters");
  }
  return function;
}

void Functions::specialize(std::span<const Launch> launches) {
  std::vector<MapKey> keys;
  for (const Launch& launch : launches) {
    std::optional<MapKey> key = MapKey::of(launch);
    if (!key) continue;
    const std::scoped_lock lock(mutex_);
    if (generated_.try_emplace(*key).second) keys.push_back(*key);
  }
  if (keys.empty()) return;
  // A graph's node may change between the two kinds, so they must start alike.
  const bool awaits_inputs = [&] {
    const std::scoped_lock lock(mutex_);
    return load(typeid(gpu::ShortMap).name()).awaits_inputs;
  }();
  CUmodule module = nullptr;
  const CUresult result =
      driver().cuModuleLoadData(&module, write_map_kernels(keys, awaits_inputs).c_str());
  if (result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND || result == CUDA_ERROR_JIT_COMPILATION_DISABLED)
    return;
  check(result, "compile element-wise kernels");
  const std::scoped_lock lock(mutex_);
  for (std::size_t index = 0; const MapKey& key : keys) {
    check(driver().cuModuleGetFunction(&generated_[key], module, map_kernel_name(index++).c_str()),
          "load a kernel");
  }
}

CUfunction Functions::find_generated(const MapKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = generated_.find(key);
  return found != generated_.end() ? found->second : nullptr;
}

int Functions::max_cluster_size(const Launch& launch) {
  const Grid& grid = launch.grid();
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(grid.groups),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(grid.group_size),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(grid.local_bytes)};
  int size = 1;
  check(driver().cuOccupancyMaxPotentialClusterSize(&size, find(launch).handle, &config),
        "find the largest cluster");
  return size;
}

}  // namespace syclone::cuda
