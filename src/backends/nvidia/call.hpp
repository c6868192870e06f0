#pragma once

#include <vector>

#include "backends/nvidia/functions.hpp"

namespace syclone::cuda {

/// A launch as the driver takes it. The kernel's struct is its only parameter.
class KernelCall {
 public:
  /// The context must be current.
  KernelCall(Functions& functions, const Launch& launch);
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

  [[nodiscard]] const CUDA_KERNEL_NODE_PARAMS& node() const { return node_; }

  /// Whether the kernel waits for its inputs itself, as the code for sm_90 and later does.
  [[nodiscard]] bool can_start_early() const {
    return function_.awaits_inputs && start_ != Start::late &&
           driver().add_typed_dependencies != nullptr;
  }

  void submit(CUstream stream, bool is_first) const;
  [[nodiscard]] CUgraphNode add_to(CUgraph graph) const;

 private:
  Function function_;
  Start start_;
  CUlaunchAttributeValue cluster_{};
  std::vector<std::byte> encoded_;
  void* argument_;
  CUDA_KERNEL_NODE_PARAMS node_{};
};

}  // namespace syclone::cuda
