// The weights that training changes, as they lie on the device.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "onnx/import.hpp"

namespace syclone::train {

struct Variable {
  /// A tensor like `value` in the model's order of axes, on the host.
  [[nodiscard]] Tensor read(const Tensor& stored) const;

  /// The inverse, which also converts the type.
  void write(const Tensor& given, const Tensor& stored) const;

  /// The weight as the model has it.
  [[nodiscard]] Tensor weight() const;

  std::string name;
  DType dtype;  ///< In the model. `value` has at least 32 bits.
  Shape shape;  ///< In the model.

  /// The model's axes, in the order that `value` has them and the model's ops read them.
  Axes order;
  bool is_statistic;
  Tensor value{};
  std::vector<Tensor> states{};  ///< The optimizer's.
};

/// Zeros on a device.
Tensor allocate_zeros(Device& device, DType dtype, const Shape& shape);

/// The weights that `output` depends on and that are not frozen, in the order of their first use.
/// They have no tensors yet.
std::vector<Variable> find_variables(const interchange::TracedModel& model, std::size_t output,
                                     const std::vector<std::string>& frozen);

}  // namespace syclone::train
