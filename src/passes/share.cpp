// Eliminates common element-wise subexpressions.
#include <bit>
#include <map>
#include <tuple>

#include "ops/build.hpp"
#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {

using ir::NodeId;

ir::Graph merge_repeated_functions(const ir::Graph& graph) {
  std::map<std::tuple<DType, std::int64_t, std::uint64_t>, Value> numbers;
  std::map<std::tuple<Fn, DType, std::vector<NodeId>>, Value> results;
  const auto once = [](Value& known, const Site& site) {
    return known ? known : known = site.keep();
  };
  return rewrite(graph, [&](const Site& site) -> Value {
    const ir::Type& type = site.node().type;
    if (const auto number = site.node().scalar(); number && is_float(type.dtype))
      return once(numbers[{type.dtype, type.rank(), std::bit_cast<std::uint64_t>(*number)}], site);
    const auto* op = site.node().as<ops::Elementwise>();
    if (op == nullptr || site.node().is_fixed()) return {};
    std::vector<NodeId> operands;
    for (const Value operand : site.operands()) operands.push_back(operand.id());
    return once(results[{op->fn, op->result, operands}], site);
  });
}

}  // namespace syclone::passes
