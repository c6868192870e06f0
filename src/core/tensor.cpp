#include "syclone/tensor.hpp"

#include <numeric>
#include <utility>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "core/shape.hpp"

namespace syclone {

Tensor::Tensor(std::shared_ptr<void> data, DType dtype, Shape shape, DeviceId device,
               Strides strides)
    : data_(std::move(data)),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(strides.empty() ? Strides(dense_strides(shape_)) : std::move(strides)),
      device_(device) {
  require<InputError>(strides_.size() == shape_.size(), "the strides ", strides_,
                      " do not fit the shape ", shape_);
  if (size() == 0) return;
  require<InputError>(data_ != nullptr, "a tensor of shape ", shape_, " has no data");
  require<InputError>(reinterpret_cast<std::uintptr_t>(data_.get()) % size_of(dtype) == 0,
                      "a tensor's data is not aligned to its ", dtype, " elements");
  std::int64_t reach = 0;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == 1) continue;
    const bool in_range = -max_elements <= strides_[axis] && strides_[axis] <= max_elements;
    if (in_range) reach += (shape_[axis] - 1) * std::abs(strides_[axis]);
    require<InputError>(in_range && reach < max_elements, "the strides ", strides_,
                        " reach past the limit of ", max_elements, " elements");
  }
}

Tensor Tensor::empty(DType dtype, Shape shape) {
  auto data = allocate_host(element_count(shape) * size_of(dtype));
  return {std::move(data), dtype, std::move(shape)};
}

Tensor Tensor::borrow(void* data, DType dtype, Shape shape, DeviceId device) {
  return {std::shared_ptr<void>(std::shared_ptr<void>(), data), dtype, std::move(shape), device};
}

Tensor Tensor::of_strings(std::vector<std::string> texts, Shape shape) {
  require<InputError>(std::ssize(texts) == element_count(shape), texts.size(),
                      " strings do not fit the shape ", shape);
  Tensor tensor = empty(DType::string, std::move(shape));
  std::iota(tensor.data<std::int64_t>(), tensor.data<std::int64_t>() + texts.size(), 0);
  tensor.texts_ = std::make_shared<const std::vector<std::string>>(std::move(texts));
  return tensor;
}

std::span<const std::string> Tensor::strings() const {
  require<InputError>(dtype_ == DType::string, "the tensor is ", dtype_, ": expected strings");
  require<InputError>(texts_ != nullptr, "a tensor of strings must be made from its texts");
  return *texts_;
}

std::int64_t Tensor::size() const { return element_count(shape_); }

std::size_t Tensor::bytes() const { return size() * size_of(dtype_); }

bool Tensor::is_dense() const { return Layout{shape_, strides_}.is_dense(); }

std::span<Tensor> tensors_in(Datum& datum) {
  if (auto* sequence = std::get_if<Sequence>(&datum)) return *sequence;
  return {std::get_if<Tensor>(&datum), std::holds_alternative<Tensor>(datum) ? 1U : 0U};
}

std::span<const Tensor> tensors_in(const Datum& datum) {
  return tensors_in(const_cast<Datum&>(datum));
}

}  // namespace syclone
