#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "backends/nvidia/driver.hpp"
#include "backends/nvidia/generated/map.hpp"
#include "device/launch.hpp"

namespace syclone::cuda {

/// The fat binaries that the build embeds in the module, one for each file of kernels.
std::vector<const void*> kernel_images();

struct Function {
  CUfunction handle = nullptr;
  bool awaits_inputs = false;
  int allowed_local_bytes = 48 << 10;
};

/// The compiled kernels, loaded into one context as they are first needed. It must be current.
class Functions {
 public:
  Function find(const Launch& launch);

  /// Compiles kernels of their own for the maps among these launches, which will be run again.
  void specialize(std::span<const Launch> launches);

  /// Null unless that has been done for a map like this one.
  CUfunction find_generated(const MapKey& key);

  /// Whether the code for this GPU has the kernel with this `Launch::symbol`.
  bool has(const char* symbol);

  /// The largest cluster in which this device can run the kernel with this grid.
  int max_cluster_size(const Launch& launch);

 private:
  Function& load(const char* symbol);

  std::mutex mutex_;
  std::vector<CUmodule> modules_;
  std::unordered_map<std::string_view, Function> functions_;
  std::map<MapKey, CUfunction> generated_;
};

}  // namespace syclone::cuda
