#include "train/variables.hpp"

#include <algorithm>
#include <cstring>

#include "devices/registry.hpp"
#include "ops/map.hpp"
#include "ops/view.hpp"
#include "runtime/lowerer.hpp"

namespace syclone::train {
namespace {

/// Brackets are common in names, so only * and ? are special.
bool matches(std::string_view pattern, std::string_view name) {
  std::size_t at = 0;
  std::size_t star = std::string_view::npos;
  for (std::size_t next = 0, resumed = 0; next < name.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      star = at++;
      resumed = next;
    } else if (at < pattern.size() && (pattern[at] == '?' || pattern[at] == name[next])) {
      ++at;
      ++next;
    } else if (star == std::string_view::npos) {
      return false;
    } else {
      at = star + 1;
      next = ++resumed;
    }
  }
  return pattern.find_first_not_of('*', at) == std::string_view::npos;
}

/// A dense host tensor as `dtype`, with its axes in `order`. It may be the same one.
Tensor rearrange(const Tensor& tensor, const Axes& order, DType dtype) {
  if (tensor.dtype() == dtype && std::ranges::is_sorted(order)) return tensor;
  return runtime::compute_on_host([&](runtime::PlanBuilder& builder) {
    const ir::View given = builder.constant(tensor);
    ir::View dense = builder.allocate(dtype, permute(given.shape(), order));
    ops::copy(builder, given.with(given.layout.transposed(order)), dense);
    return dense;
  });
}

void upload(const Tensor& from, const Tensor& to) {
  const auto queue = open_device(to.device()).make_queue(1);
  queue->copy(to.data(), from.data(), to.bytes());
  queue->wait();
}

}  // namespace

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

std::vector<Variable> find_variables(const interchange::TracedModel& model, std::size_t output,
                                     const std::vector<std::string>& frozen) {
  const ir::Graph& graph = model.graph;
  std::vector<bool> is_needed(graph.size());
  is_needed[graph.outputs()[output].node] = true;
  for (const auto& [name, id] : model.updates) is_needed[id] = true;
  std::map<ir::NodeId, std::vector<ir::NodeId>> users;  // Of each weight, the last first.
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    for (std::size_t index = 0; is_needed[id] && index < graph[id].inputs.size(); ++index) {
      const ir::NodeId input = graph[id].inputs[index];
      is_needed[input] = true;
      if (graph[input].as<ir::Parameter>() != nullptr) users[input].push_back(id);
    }
  }

  std::vector<bool> has_matched(frozen.size());
  std::multimap<ir::NodeId, Variable> by_first_use;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const auto* parameter = graph[id].as<ir::Parameter>();
    if (parameter == nullptr || !is_float(graph[id].type.dtype)) continue;
    bool is_frozen = false;
    for (std::size_t index = 0; index < frozen.size(); ++index) {
      if (matches(frozen[index], parameter->name)) is_frozen = has_matched[index] = true;
    }
    const bool is_statistic = model.statistics.contains(parameter->name);
    const Shape& shape = parameter->initial.shape();
    if (is_frozen || !users.contains(id) || element_count(shape) == 0 ||
        (is_statistic && !model.updates.contains(parameter->name)))
      continue;
    // Products read a matrix either way, but a filter would be turned around in every step.
    const auto* transpose = graph[users[id].back()].as<ops::Transpose>();
    by_first_use.emplace(users[id].back(), Variable{parameter->name, graph[id].type.dtype, shape,
                                                    transpose != nullptr && shape.size() > 2
                                                        ? transpose->permutation
                                                        : all_axes(std::ssize(shape)),
                                                    is_statistic});
  }
  for (std::size_t index = 0; index < frozen.size(); ++index)
    require(has_matched[index], "no weight's name matches the frozen pattern '", frozen[index],
            "'");
  std::vector<Variable> variables;
  for (auto& [use, variable] : by_first_use) variables.push_back(std::move(variable));
  require(std::ranges::count(variables, false, &Variable::is_statistic) != 0,
          "the loss depends on no weight that can be trained");
  return variables;
}

}  // namespace syclone::train
