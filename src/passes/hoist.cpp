#include <algorithm>
#include <numeric>

#include "passes/passes.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {

ir::Graph hoist(const ir::Graph& graph, ir::NodeId first) {
  // The last of the earlier nodes that each must follow.
  std::vector<ir::NodeId> places(graph.size());
  std::iota(places.begin(), places.end(), 0);
  std::vector<ir::NodeId> order = places;
  for (ir::NodeId id = first; id < graph.size(); ++id) {
    places[id] = -1;
    for (const ir::NodeId input : graph[id].inputs)
      places[id] = std::max(places[id], places[input]);
  }
  std::ranges::stable_sort(order, {}, [&](ir::NodeId id) { return places[id]; });
  return rewrite(graph, order, [](const Site&) { return Value(); });
}

}  // namespace syclone::passes
