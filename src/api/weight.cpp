#include "syclone/weight.hpp"

#include "ir/stored.hpp"

namespace syclone {

Weight::Weight(const Tensor& value)
    : stored_(std::make_shared<ir::StoredTensor>(copy_to(value, {}))) {}

}  // namespace syclone
