#include "ir/gradient.hpp"

#include <algorithm>
#include <map>

#include "ir/registry.hpp"

namespace syclone::ir {
namespace {

/// The failure of a gradient rule. It names its node already, so the rules around it add nothing.
struct RuleError : ModelError {
  using ModelError::ModelError;
};

/// The nodes from the first source on that depend on a source's elements. That goes on through
/// integers, so that rules can refuse them, and ends at bools and the like, which only choose.
class Dependants {
 public:
  Dependants(const Values& sources, NodeId last)
      : first_(std::ranges::min(sources, {}, &Value::id).id()),
        depends_(std::max(last + 1 - first_, 0)) {
    const Graph& graph = sources.front().graph();
    for (const Value source : sources) {
      if (source.id() <= last) depends_[source.id() - first_] = true;
    }
    for (NodeId id = first_; id <= last; ++id) {
      const bool chooses = graph[id].type.dtype == DType::boolean || graph[id].op->only_chooses();
      if (!chooses && std::ranges::count(among(graph[id]), true) != 0) depends_[id - first_] = true;
    }
  }

  [[nodiscard]] bool contains(NodeId id) const { return id >= first_ && depends_[id - first_]; }

  [[nodiscard]] std::vector<bool> among(const Node& node) const {
    std::vector<bool> found;
    for (const NodeId input : node.inputs)
      found.push_back(node.op->role(found.size()) == Role::data && contains(input));
    return found;
  }

 private:
  NodeId first_;
  std::vector<bool> depends_;
};

Value relabel(Value x, Value model) {
  return make<Conform>({x, invoke("Shape", {model})}, all_axes(model.rank()));
}

}  // namespace

Type Conform::infer(const Operands& operands) const {
  const Dims shape = permute(operands[1].integers(), axes);
  require(std::ranges::equal(operands[0].shape, shape,
                             [](const Dim& a, const Dim& b) { return !differ(a, b); }),
          "the shape is ", operands[0].shape, ": expected ", shape);
  return {operands[0].dtype, shape};
}

OpPtr Conform::permuted(const Axes& permutation) const {
  return std::make_shared<Conform>(permute(axes, permutation));
}

Value Conform::decompose(Value result) const {
  const Value x = result.input(0);
  if (x.shape() == result.shape()) return x;
  return invoke("Reshape", {x, invoke("Gather", {result.input(1), x.graph().integers(axes)})},
                {{"allowzero", std::int64_t{1}}});
}

Value conform(Value x, Value model) { return x.shape() == model.shape() ? x : relabel(x, model); }

Values Op::gradients(const Pullback& p) const {
  // New nodes stand for the operands, which may be equal or depend on each other.
  Values operands = p.result.inputs();
  Values sources;
  std::vector<std::size_t> positions;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (!p.wanted[index]) continue;
    sources.push_back(operands[index] = relabel(operands[index], operands[index]));
    positions.push_back(index);
  }
  const Value decomposed = decompose(p.result.graph().add(p.result.node().op, operands));
  const Values found = pull_back(results_of(decomposed), p.seeds, sources);
  Values all(operands.size());
  for (std::size_t index = 0; index < found.size(); ++index) all[positions[index]] = found[index];
  return all;
}

Values pull_back(const Values& outputs, const Values& seeds, const Values& sources) {
  if (outputs.empty() || sources.empty()) return Values(sources.size());
  Graph& graph = sources.front().graph();
  const Dependants dependants(sources, std::ranges::max(outputs, {}, &Value::id).id());

  std::map<NodeId, Values> sums;
  const auto add = [&](Value value, std::size_t result, Value term) {
    Values& slots = sums[value.id()];
    slots.resize(std::max<std::size_t>(value.type().items.size(), 1));
    slots[result] = slots[result] ? invoke("Add", {slots[result], term}) : term;
  };
  const auto give = [&](Value value, Value term) {
    if (term && is_differentiable(value.dtype()) && dependants.contains(value.id()))
      add(value, 0, conform(term, value));
  };
  for (std::size_t index = 0; index < outputs.size(); ++index) give(outputs[index], seeds[index]);

  // Rules add earlier nodes to the map, which leaves its iterators valid.
  for (auto entry = sums.end(); entry != sums.begin();) {
    --entry;
    const Value result(graph, entry->first);
    const Node& node = result.node();
    const Pullback p{result, entry->second, dependants.among(node)};
    if (std::ranges::count(p.wanted, true) == 0) continue;
    if (const auto* item = node.as<Item>()) {
      add(result.input(0), item->index, p.seed());
      continue;
    }
    constexpr std::string_view prefix = "the gradient of ";
    const std::string origin =
        node.origin.starts_with(prefix) ? node.origin : concat(prefix, node.origin);
    graph.set_origin(origin);
    const auto apply_rule = [&] {
      const Values terms = node.op->gradients(p);
      for (std::size_t index = 0; index < terms.size(); ++index) {
        if (terms[index] && p.wanted[index]) give(result.input(index), terms[index]);
      }
    };
    try {
      apply_rule();
    } catch (const RuleError&) {
      throw;
    } catch (const Error& error) {
      const std::string message = concat(origin, ": ", error.what());
      const ErrorKind kind = kind_of(error);
      if (kind == ErrorKind::other || kind == ErrorKind::model) throw RuleError(message);
      throw_error(kind, message);
    }
  }

  Values found;
  for (const Value source : sources)
    found.push_back(sums.contains(source.id()) ? sums[source.id()].front() : Value());
  return found;
}

Value find_break(Value output, Value source) {
  Graph& graph = output.graph();
  std::vector<bool> reaches(graph.size());
  reaches[output.id()] = true;
  std::vector<bool> follows(graph.size());
  follows[source.id()] = true;
  const auto for_data = [&](NodeId id, const auto& action) {
    for (std::size_t index = 0; index < graph[id].inputs.size(); ++index) {
      if (graph[id].op->role(index) == Role::data) action(graph[id].inputs[index]);
    }
  };
  for (NodeId id = source.id(); id <= output.id(); ++id)
    for_data(id, [&](NodeId input) { follows[id] = follows[id] || follows[input]; });
  Value found;
  for (NodeId id = output.id(); id > source.id(); --id) {
    if (!reaches[id] || !follows[id]) continue;
    for_data(id, [&](NodeId input) { reaches[input] = true; });
    if (!is_differentiable(graph[id].type.dtype)) found = {graph, id};
  }
  return found;
}

}  // namespace syclone::ir
