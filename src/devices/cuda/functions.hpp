#pragma once

#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/launch.hpp"
#include "devices/cuda/driver.hpp"

namespace syclone::cuda {

/// The fat binaries that the build embeds in the module, one for each file of kernels.
std::vector<const void*> kernel_images();

/// The compiled kernels, loaded into one context as they are first needed.
class Functions {
 public:
  /// The context must be current.
  CUfunction find(const Launch& launch);

 private:
  struct Function {
    CUfunction handle;
    int allowed_local_bytes;
  };

  CUfunction load(const Launch& launch);

  std::mutex mutex_;
  std::vector<CUmodule> modules_;
  std::unordered_map<std::string_view, Function> functions_;
};

}  // namespace syclone::cuda
