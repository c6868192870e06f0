#pragma once

#include <memory>

#include "syclone/tensor.hpp"

namespace syclone {

namespace ir {
class StoredTensor;
}

/// An unchanging copy of a tensor. The graphs and sessions that are given one share it, and the
/// forms in which their kernels read it.
class Weight {
 public:
  Weight(const Tensor& value);  // NOLINT(google-explicit-constructor): a tensor serves as well.

 private:
  friend class Builder;
  friend class Session;

  std::shared_ptr<const ir::StoredTensor> stored_;
};

}  // namespace syclone
