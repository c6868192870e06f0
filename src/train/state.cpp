#include "train/state.hpp"

#include <algorithm>
#include <map>

#include "core/memory.hpp"
#include "ops/build.hpp"

namespace syclone::train {

void State::arrange(std::vector<Variable> wanted) {
  std::map<std::string_view, const Variable*> present;
  for (const Variable& variable : variables) present.emplace(variable.name, &variable);
  for (Variable& variable : wanted) {
    if (const auto found = present.find(variable.name); found != present.end()) {
      variable.order = found->second->order;
      variable.expanded_axes = found->second->expanded_axes;
      variable.value = found->second->value;
      variable.states = found->second->states;
      continue;
    }
    const DType dtype = ops::wide_type(variable.dtype);
    const Shape shape = permute(variable.shape, variable.order);
    variable.value = {device.allocate(byte_count(dtype, shape)), dtype, shape, device.info().id};
    while (!variable.is_statistic && std::ssize(variable.states) < optimizer_states)
      variable.states.push_back(allocate_zeros(device, dtype, shape));
  }
  if (ranks != nullptr || accumulate > 1) buckets = Buckets(device, wanted, accumulate, ranks);
  variables = std::move(wanted);
}

void State::for_each_weight(
    const std::function<void(const std::string&, const Tensor&)>& visit) const {
  for (const Variable& variable : variables) {
    const Tensor weight = variable.weight();
    visit(variable.name, weight);
    for (const auto& [name, is_transposed] : variable.copies)
      visit(name, is_transposed ? rearrange(weight, {1, 0}, weight.dtype()) : weight);
  }
  for (const auto& [name, tensor] : held) visit(name, tensor);
}

void State::set_weights(const Tensors& weights) const {
  std::vector<std::pair<const Variable*, Tensor>> changes;
  for (const auto& [name, tensor] : weights) {
    const auto found = std::ranges::find(variables, name, &Variable::name);
    require<InputError>(found != variables.end(), "'", name, "' is no weight that trains");
    require<InputError>(is_float(tensor.dtype()) && tensor.shape() == found->shape, "weight '",
                        name, "' is ", found->dtype, found->shape, ", but was given ",
                        tensor.dtype(), tensor.shape());
    changes.emplace_back(&*found, copy_to(tensor, {}));
  }
  for (const auto& [variable, tensor] : changes) variable->write(tensor, variable->value);
}

}  // namespace syclone::train
