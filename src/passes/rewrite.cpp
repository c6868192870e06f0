#include "passes/rewrite.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"

namespace syclone::passes {

ir::Graph rewrite(const ir::Graph& old, const std::function<Value(const Site&)>& rule) {
  std::vector<ir::NodeId> order(old.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](ir::NodeId id) { return old[id].is_fixed(); });
  return rewrite(old, order, rule);
}

ir::Graph rewrite(const ir::Graph& old, const std::vector<ir::NodeId>& order,
                  const std::function<Value(const Site&)>& rule) {
  ir::Graph graph;
  Site site(old, graph);
  for (const ir::Port& input : old.inputs()) {
    site.images_[input.node] = graph.add_input(input.info, old[input.node].type.shape);
  }
  const std::vector<int> uses = old.use_counts();
  for (const ir::NodeId id : order) {
    if (uses[id] == 0 || site.images_[id]) continue;
    site.id_ = id;
    site.operands_.clear();
    for (const ir::NodeId input : old[id].inputs) site.operands_.push_back(site.images_[input]);
    graph.set_origin(old[id].origin);
    const Value image = blaming(old[id].origin, [&] {
      const Value replacement = rule(site);
      return replacement ? replacement : site.keep();
    });
    site.images_[id] = image;
    site.uses_.resize(graph.size());
    site.uses_[image.id()] += uses[id];
  }
  for (const ir::Port& output : old.outputs())
    graph.add_output(output.info, site.images_[output.node]);
  return graph;
}

}  // namespace syclone::passes
