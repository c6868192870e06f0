#include "runtime/plan/weights.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "runtime/plan/narrowing.hpp"

namespace syclone::runtime {

Weights::Weights(const ir::Graph& model) {
  for (ir::NodeId id = 0; id < model.size(); ++id) {
    const auto* parameter = model[id].as<ir::Parameter>();
    if (parameter == nullptr) continue;
    values_.emplace(parameter->name, parameter->initial);
    if (parameter->initial.file()) files_.insert(parameter->initial.file());
  }
  // Halves that are widened take twice their memory, where floats take no more than they did.
  constexpr double most_halves = 64 << 20;
  constexpr double most_others = 500 << 20;
  double share = 0;
  for (const auto& [name, value] : values_) {
    share += static_cast<double>(byte_count(value.dtype(), value.shape())) /
             (is_half(value.dtype()) ? most_halves : most_others);
  }
  is_bulky_ = share > 1;
}

const ir::StoredTensor& Weights::value(const std::string& name) const {
  const auto found = values_.find(name);
  require(found != values_.end(), "the model has no weight '", name, "'");
  return found->second;
}

void Weights::replace(const ir::Graph& graph, const std::string& name,
                      const ir::StoredTensor& value) {
  values_.insert_or_assign(name, value);

  std::vector<bool> stale(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const auto* parameter = graph[id].as<ir::Parameter>();
    stale[id] =
        parameter != nullptr
            ? parameter->name == name
            : std::ranges::any_of(graph[id].inputs, [&](ir::NodeId input) { return stale[input]; });
  }
  const auto is_stale = [&](const auto& entry) { return stale[entry.first.first]; };
  std::erase_if(derived_, is_stale);
  std::erase_if(pruned_, is_stale);
  std::erase_if(exact_halves_, [&](const auto& entry) { return stale[entry.first]; });
}

const Resident& Weights::derived(ir::NodeId id, const std::string& key,
                                 const std::function<Resident()>& compute) {
  const auto found = derived_.find({id, key});
  return found != derived_.end() ? found->second : derived_[{id, key}] = compute();
}

const sparse::Matrix* Weights::pruned(const ConcreteGraph& graph, ir::NodeId id, bool transposed) {
  auto found = pruned_.find({id, transposed});
  if (found == pruned_.end())
    found =
        pruned_.emplace(std::pair(id, transposed), compress_weight(graph, id, transposed)).first;
  return found->second ? &*found->second : nullptr;
}

std::optional<DType> Weights::exact_half(const ConcreteGraph& graph, ir::NodeId id) {
  const auto found = exact_halves_.find(id);
  return found != exact_halves_.end() ? found->second
                                      : exact_halves_[id] = find_exact_half(graph, id);
}

}  // namespace syclone::runtime
