// Fuses element-wise ops into programs.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>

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
  std::vector<NodeId> members;  ///< In the graph's order. Only the last is used outside.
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

/// The groups by their last member. Going backwards, a node joins the group that holds all its
/// users, so nothing is computed twice.
std::map<NodeId, Group> find_groups(const ir::Graph& graph) {
  constexpr NodeId unused = -1;
  constexpr NodeId shared = -2;
  std::vector<NodeId> users_group(graph.size(), unused);
  for (const ir::Port& output : graph.outputs()) users_group[output.node] = shared;

  std::map<NodeId, Group> groups;
  const auto try_group = [&](std::vector<NodeId> members) {
    auto group = make_group(graph, std::move(members));
    if (group) groups[group->members.back()] = *group;
    return group.has_value();
  };
  const auto place = [&](NodeId id) {
    const ir::Node& node = graph[id];
    if (!can_fuse(node)) return shared;
    if (const NodeId last = users_group[id];
        last != shared && !rounds(node) && node.type.shape == graph[last].type.shape) {
      std::vector<NodeId> members = groups.at(last).members;
      members.insert(members.begin(), id);
      if (try_group(std::move(members))) return last;
    }
    return try_group({id}) ? id : shared;
  };
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (users_group[id] == unused) continue;
    const NodeId group = place(id);
    for (const NodeId input : graph[id].inputs) {
      users_group[input] =
          users_group[input] == unused || users_group[input] == group ? group : shared;
    }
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
