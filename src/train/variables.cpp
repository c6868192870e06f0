#include "train/variables.hpp"

#include <algorithm>
#include <cstring>

#include "device/registry.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/view.hpp"
#include "runtime/plan/lowerer.hpp"

namespace syclone::train {
namespace {

void upload(const Tensor& from, const Tensor& to) {
  const auto queue = open_device(to.device()).make_queue(1);
  queue->copy(to.data(), from.data(), to.bytes());
  queue->wait();
}

/// The first node to read each weight that `output` or a statistic depends on.
std::map<std::string, ir::NodeId> find_first_uses(const interchange::TracedModel& model,
                                                  std::size_t output) {
  const ir::Graph& graph = model.graph;
  std::vector<bool> is_needed(graph.size());
  is_needed[graph.outputs()[output].node] = true;
  for (const auto& [name, id] : model.updates) is_needed[id] = true;
  std::map<std::string, ir::NodeId> first_uses;
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!is_needed[id]) continue;
    for (const ir::NodeId input : graph[id].inputs) {
      is_needed[input] = true;
      if (const auto* parameter = graph[input].as<ir::Parameter>())
        first_uses[parameter->name] = id;
    }
  }
  return first_uses;
}

}  // namespace

Tensor rearrange(const Tensor& tensor, const Axes& order, DType dtype) {
  if (tensor.dtype() == dtype && std::ranges::is_sorted(order)) return tensor;
  return runtime::compute_on_host([&](runtime::PlanBuilder& builder) {
    const View given = builder.constant(tensor);
    View dense = builder.allocate(dtype, permute(given.shape(), order));
    ops::copy(builder, given.with(given.layout.transposed(order)), dense);
    return dense;
  });
}

Tensor Variable::read(const Tensor& stored) const {
  return rearrange(copy_to(stored, {}), inverse_permutation(order), stored.dtype());
}

void Variable::write(const Tensor& given, const Tensor& stored) const {
  upload(rearrange(given, order, stored.dtype()), stored);
}

Tensor Variable::weight() const {
  return rearrange(copy_to(value, {}), inverse_permutation(order), dtype);
}

Tensor allocate_zeros(Device& device, DType dtype, const Shape& shape) {
  Tensor zeros = Tensor::empty(dtype, shape);
  std::memset(zeros.data(), 0, zeros.bytes());
  return device.is_host() ? zeros : copy_to(zeros, device.info().id);
}

DType widest_type(const std::vector<Variable>& variables) {
  return std::ranges::count(variables, DType::float64, &Variable::dtype) != 0 ? DType::float64
                                                                              : DType::float32;
}

std::vector<Variable> find_variables(const TrainedModel& model, const Ties& ties,
                                     std::size_t output) {
  std::map<std::string, ir::NodeId> first_uses = find_first_uses(model.traced, output);
  std::map<std::string, std::map<std::string, bool>> copies;
  for (const auto& [copy, tie] : ties) {
    copies[tie.original].emplace(copy, tie.is_transposed);
    if (const auto use = first_uses.extract(copy)) first_uses.emplace(tie.original, use.mapped());
  }

  std::multimap<ir::NodeId, Variable> by_first_use;
  for (const auto& [name, use] : first_uses) {
    const bool is_statistic = model.traced.statistics.contains(name);
    const bool changes = is_statistic ? model.traced.updates.contains(name) &&
                                            !model.selection.left_alone.contains(name)
                                      : model.selection.trained.contains(name);
    if (!changes) continue;
    const ir::StoredTensor& initial = model.initializers().at(name);
    const Shape& shape = initial.shape();
    if (element_count(shape) == 0) continue;
    // Products read a matrix either way, but a filter would be turned around in every step.
    const auto* transpose = model.traced.graph[use].as<ops::Transpose>();
    const Axes order = transpose != nullptr && shape.size() > 2 ? transpose->permutation
                                                                : all_axes(std::ssize(shape));
    Variable variable{name, initial.dtype(), shape, order, is_statistic, copies[name]};
    if (!is_statistic)
      variable.expanded_axes =
          permute(inverse_permutation(order), model.selection.expanded_axes.at(name));
    by_first_use.emplace(use, std::move(variable));
  }
  std::vector<Variable> variables;
  for (auto& [use, variable] : by_first_use) variables.push_back(std::move(variable));
  require(std::ranges::count(variables, false, &Variable::is_statistic) != 0,
          "the loss depends on no weight that can be trained: its parameters are frozen, or it has "
          "none, and `trainable` can name a constant");
  return variables;
}

}  // namespace syclone::train
