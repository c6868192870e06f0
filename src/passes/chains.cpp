// Fuses element-wise ops into programs.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "ops/elementwise/elementwise.hpp"
#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/map.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {
namespace {

using ir::NodeId;
using Operand = ops::Expression::Operand;

struct Group {
  std::vector<NodeId> members;  ///< In the graph's order. Only the last is stored.
  std::vector<NodeId> inputs;
  Program program;
  DType arithmetic;
};

/// What a program may compute in, the cheapest first.
constexpr std::array arithmetics{DType::float32, DType::float64, DType::int64};

bool holds(DType arithmetic, DType type) {
  return type == arithmetic || type == DType::boolean ||
         (arithmetic == DType::float32 && ops::computes_in_float(type));
}

bool computes_in(DType arithmetic, const ir::Graph& graph, const ir::Node& node) {
  const auto is_held = [&](NodeId id) { return holds(arithmetic, graph[id].type.dtype); };
  if (arithmetic == DType::float32 && node.as<ops::Elementwise>()->fn == Fn::identity) {
    if (ops::is_byte_integer(node.type.dtype)) return is_held(node.inputs.front());
    if (ops::is_byte_integer(graph[node.inputs.front()].type.dtype))
      return holds(arithmetic, node.type.dtype);
  }
  return holds(arithmetic, node.type.dtype) && std::ranges::all_of(node.inputs, is_held);
}

bool can_fuse(const ir::Node& node) {
  return node.as<ops::Elementwise>() != nullptr && !node.is_fixed() && !is_trackable(node.type);
}

/// A program's constants are floats.
bool fits_program(double number, DType arithmetic) {
  if (arithmetic == DType::int64) return std::abs(number) <= 0x1p24;
  return arithmetic == DType::float32 || static_cast<float>(number) == number;
}

/// A cast that rounds must be stored for the rounding to happen.
bool rounds(const ir::Node& node) {
  return node.as<ops::Elementwise>()->fn == Fn::identity &&
         (is_half(node.type.dtype) || ops::is_byte_integer(node.type.dtype));
}

/// Nothing if the members are too much for one program, or share no arithmetic.
std::optional<Group> make_group(const ir::Graph& graph, std::vector<NodeId> members) {
  const auto* const arithmetic = std::ranges::find_if(arithmetics, [&](DType type) {
    return std::ranges::all_of(members,
                               [&](NodeId id) { return computes_in(type, graph, graph[id]); });
  });
  if (arithmetic == arithmetics.end()) return std::nullopt;
  std::vector<NodeId> inputs;
  const auto operand = [&](NodeId id) -> Operand {
    const auto position = [id](const std::vector<NodeId>& ids) {
      return static_cast<int>(std::ranges::find(ids, id) - ids.begin());
    };
    if (position(members) < std::ssize(members))
      return {Operand::Kind::operation, position(members)};
    if (const auto number = graph[id].scalar(); number && fits_program(*number, *arithmetic))
      return {Operand::Kind::constant, 0, static_cast<float>(*number)};
    if (position(inputs) == std::ssize(inputs)) inputs.push_back(id);
    return {Operand::Kind::input, position(inputs)};
  };
  ops::Expression expression;
  for (const NodeId id : members) {
    expression.operations.push_back({graph[id].as<ops::Elementwise>()->fn, {}});
    for (const NodeId input : graph[id].inputs)
      expression.operations.back().operands.push_back(operand(input));
  }
  const auto program = compile(expression);
  if (!program) return std::nullopt;
  return Group{std::move(members), std::move(inputs), *program, *arithmetic};
}

/// For each node, in how many steps it follows from one other value alone, as SiLU does.
std::vector<int> count_unary_steps(const ir::Graph& graph) {
  std::vector<NodeId> sources(graph.size());
  std::vector<int> steps(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    sources[id] = id;
    if (!can_fuse(graph[id])) continue;
    std::set<NodeId> found;
    int count = 1;
    for (const NodeId input : graph[id].inputs) {
      if (graph[input].scalar()) continue;
      found.insert(sources[input]);
      count += steps[input];
    }
    if (found.size() != 1) continue;
    sources[id] = *found.begin();
    steps[id] = std::min(count, Program::max_steps);
  }
  return steps;
}

/// The groups by their last member. Going backwards, a node joins the group that holds all its
/// users. It is computed twice only where that is cheap and its readers read no more for it, which
/// spares a backward pass from keeping it.
std::map<NodeId, Group> find_groups(const ir::Graph& graph) {
  constexpr NodeId stored = -1;
  constexpr int max_repeated_steps = 2;
  constexpr std::size_t max_repeats = 3;
  const std::vector<int> unary_steps = count_unary_steps(graph);
  std::vector<std::set<NodeId>> readers(graph.size());
  for (const ir::Port& output : graph.outputs()) readers[output.node].insert(stored);

  std::map<NodeId, Group> groups;
  const auto join_readers = [&](NodeId id) {
    const bool is_cheap = 0 < unary_steps[id] && unary_steps[id] <= max_repeated_steps;
    if (readers[id].contains(stored) || readers[id].size() > (is_cheap ? max_repeats : 1) ||
        rounds(graph[id]))
      return false;
    std::vector<Group> grown;
    for (const NodeId last : readers[id]) {
      std::vector<NodeId> members = groups.at(last).members;
      members.insert(members.begin(), id);
      auto group = graph[id].type.shape == graph[last].type.shape
                       ? make_group(graph, std::move(members))
                       : std::nullopt;
      if (!group) return false;
      grown.push_back(*std::move(group));
    }
    for (const Group& group : grown) groups[group.members.back()] = group;
    return true;
  };
  const auto place = [&](NodeId id) -> std::set<NodeId> {
    if (!can_fuse(graph[id])) return {stored};
    if (join_readers(id)) return readers[id];
    const auto group = make_group(graph, {id});
    if (!group) return {stored};
    groups[id] = *group;
    return {id};
  };
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (readers[id].empty()) continue;
    const std::set<NodeId> places = place(id);
    for (const NodeId input : graph[id].inputs) readers[input].insert(places.begin(), places.end());
  }
  return groups;
}

}  // namespace

ir::Graph fuse_chains(const ir::Graph& graph) {
  const std::map<NodeId, Group> groups = find_groups(graph);
  return rewrite(graph, [&](const Site& site) -> Value {
    const auto found = groups.find(site.id());
    if (found == groups.end() || found->second.inputs.empty()) return {};
    std::vector<Value> inputs;
    for (const NodeId id : found->second.inputs) inputs.push_back(site.image(id));
    const ir::Type& type = site.node().type;
    return ir::make<ops::Chain>(inputs, found->second.program, found->second.arithmetic, type.dtype,
                                type.rank());
  });
}

}  // namespace syclone::passes
