#include "runtime/control/values.hpp"

#include <mutex>
#include <set>

#include "core/error.hpp"
#include "core/scalar.hpp"
#include "runtime/exec/engine.hpp"

namespace syclone::runtime::control {

bool Fixed::is_literal() const {
  const auto* constant = node().as<ir::Constant>();
  return constant != nullptr && is_small(constant->tensor);
}

ir::Value Fixed::copy_into(ir::Graph& graph, Copies& copies) const {
  const ir::Graph& from = *graph_;
  std::set<ir::NodeId> missing;
  for (std::vector<ir::NodeId> open{id_}; !open.empty();) {
    const ir::NodeId id = open.back();
    open.pop_back();
    if (!copies.contains(&from[id]) && missing.insert(id).second)
      open.insert(open.end(), from[id].inputs.begin(), from[id].inputs.end());
  }
  for (const ir::NodeId id : missing) {
    ir::Values operands;
    for (const ir::NodeId input : from[id].inputs) operands.push_back(copies.at(&from[input]));
    graph.set_origin(from[id].origin);
    copies[&from[id]] = graph.add(from[id].op, operands);
  }
  return copies.at(&node());
}

const Tensor& Fixed::tensor(const Placement& placement) const {
  const auto* constant = node().as<ir::Constant>();
  if (constant != nullptr && (placement.device.is_host() || is_small(constant->tensor)))
    return constant->tensor;
  const std::scoped_lock lock(mutex_);
  if (!tensor_) {
    ir::Graph graph;
    Copies copies;
    graph.add_output({}, copy_into(graph, copies));
    tensor_ = Engine(graph, placement.device, placement.settings).run({}).front();
  }
  return *tensor_;
}

void SharedSequence::unshare() {
  if (items_.use_count() == 1) {
    items_->resize(size_);
  } else {
    items_ = std::make_shared<Sequence>(items().begin(), items().end());
  }
}

void SharedSequence::insert(std::int64_t index, Tensor tensor) {
  // No copy can see what is added past the end of the longest.
  if (std::cmp_not_equal(index, items_->size())) unshare();
  items_->insert(items_->begin() + index, std::move(tensor));
  ++size_;
}

void SharedSequence::erase(std::int64_t index) {
  if (std::cmp_not_equal(index + 1, size_) || items_.use_count() == 1) {
    unshare();
    items_->erase(items_->begin() + index);
  }
  --size_;
}

const Tensor& tensor_in(const RunValue& value, const Placement& placement) {
  if (const auto* computed = std::get_if<Computed>(&value)) return computed->tensor;
  require(std::holds_alternative<FixedPtr>(value),
          "expected a tensor, but got a sequence or nothing");
  return std::get<FixedPtr>(value)->tensor(placement);
}

Tensor on_host(const Tensor& tensor) {
  return tensor.device() == DeviceId{} && tensor.is_dense() ? tensor : copy_to(tensor, DeviceId{});
}

std::int64_t read_number(const RunValue& value, const Placement& placement) {
  const Tensor& tensor = tensor_in(value, placement);
  require(tensor.size() == 1 && !is_float(tensor.dtype()), "expected one integer or bool, but got ",
          tensor.dtype(), tensor.shape());
  const Tensor host = on_host(tensor);
  return Source{host.data(), host.dtype()}.load<std::int64_t>(0);
}

RunValue make_number(std::int64_t number, DType dtype) {
  Tensor tensor = Tensor::empty(dtype, {});
  Sink{tensor.data(), dtype}.store(0, number);
  return Computed{std::move(tensor)};
}

RunValue as_varying(RunValue value, const Placement& placement) {
  if (std::holds_alternative<FixedPtr>(value)) return Computed{tensor_in(value, placement)};
  if (auto* computed = std::get_if<Computed>(&value);
      computed != nullptr && computed->source == Computed::Source::sizes)
    computed->source = Computed::Source::other;
  return value;
}

}  // namespace syclone::runtime::control
