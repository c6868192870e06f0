// The weights that training changes, as they lie on the device.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "train/trained_model.hpp"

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
  std::map<std::string, bool> copies{};  ///< Initializers tied to it, and whether as its transpose.
  Axes expanded_axes{};  ///< Of `value`, along which its elements are one parameter.
  Tensor value{};
  std::vector<Tensor> states{};  ///< The optimizer's.
};

/// Zeros on a device.
Tensor allocate_zeros(Device& device, DType dtype, const Shape& shape);

/// A dense host tensor as `dtype`, with its axes in `order`. It may be the same one.
Tensor rearrange(const Tensor& tensor, const Axes& order, DType dtype);

/// The type that gradients are summed and updates are controlled in.
DType widest_type(const std::vector<Variable>& variables);

/// The selected weights that `output` depends on, and the statistics that move, in the order of
/// their first use. They have no tensors yet.
std::vector<Variable> find_variables(const TrainedModel& model, const Ties& ties,
                                     std::size_t output);

}  // namespace syclone::train
