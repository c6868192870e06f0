#include "train/rewrites/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/dtype.hpp"
#include "ops/movement/view.hpp"
#include "ops/training/update.hpp"
#include "passes/passes.hpp"
#include "train/loss.hpp"

namespace syclone::train {
namespace {

using ir::NodeId;
using ir::Value;

template <class Visit>
void for_each_datum(const ir::Node& node, const Visit& visit) {
  for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
    if (node.op->role(operand) == ir::Role::data) visit(node.inputs[operand]);
  }
}

/// Cuts the forward pass into segments, where little passes from one to the next. A segment's inner
/// values follow again from the few that are kept, as in Chen et al.'s "Training deep nets with
/// sublinear memory cost".
class Segments {
 public:
  Segments(const ir::Graph& graph, const Phases& phases, const std::vector<bool>& is_deferred,
           const Recomputation& recomputation)
      : graph_(graph), segments_(graph.size(), kept) {
    if (recomputation.thirds == 0) return;
    const std::vector<int> uses = graph.use_counts();
    std::vector<double> bytes(phases.backward);
    std::vector<NodeId> last_uses(phases.backward);
    std::vector<double> saved(phases.backward);
    for (std::size_t input = 0; input < recomputation.batch_inputs; ++input)
      bytes[graph.inputs()[input].node] = 1;
    for (NodeId id = 0; id < phases.update; ++id) {
      if (uses[id] == 0) continue;
      const bool is_forward = id < phases.backward && !is_deferred[id];
      for_each_datum(graph[id], [&](NodeId input) {
        if (input >= phases.backward || bytes[input] == 0) return;
        if (is_forward) bytes[id] = std::max(size_of_value(id, recomputation.sizes), 1.0);
        if (id < phases.backward)
          last_uses[input] = id;
        else
          saved[input] = bytes[input];
      });
    }
    const std::vector<NodeId> cuts = choose_cuts(bytes, last_uses, saved);
    const auto segment_of = [&](NodeId id) {
      if (graph[id].as<ir::Item>() != nullptr) id = graph[id].inputs[0];
      return static_cast<int>(std::ranges::upper_bound(cuts, id) - cuts.begin());
    };
    // The last segment's values are needed at once.
    const auto dropped =
        ceil_div<std::int64_t>(std::ssize(cuts) * recomputation.thirds, Recomputation::all);
    for (NodeId id = 0; id < phases.backward; ++id) {
      if (bytes[id] > 0 && !graph[id].inputs.empty() && segment_of(id) < dropped &&
          segment_of(std::max(last_uses[id], id)) == segment_of(id))
        segments_[id] = segment_of(id);
    }
  }

  static constexpr int kept = -1;
  [[nodiscard]] int operator[](NodeId id) const { return segments_[id]; }

 private:
  [[nodiscard]] double size_of_value(NodeId id, const ir::SymbolValues& sizes) const {
    const ir::Type& type = graph_[id].type;
    const ir::Dim count = product(type.shape);
    return count.is_evaluable() ? static_cast<double>(count.evaluate(sizes) * size_of(type.dtype))
                                : 0;
  }

  /// The first node of each segment but the first. With k segments, k cuts and a kth of what the
  /// backward pass reads are in memory, which is least where both are equal.
  static std::vector<NodeId> choose_cuts(const std::vector<double>& bytes,
                                         const std::vector<NodeId>& last_uses,
                                         std::vector<double> saved) {
    constexpr double max_segments = 64;
    std::vector<double> crossing(bytes.size() + 1);
    for (NodeId id = 0; id < std::ssize(bytes); ++id) {
      if (last_uses[id] <= id) continue;
      crossing[id + 1] += bytes[id];
      crossing[last_uses[id] + 1] -= bytes[id];
    }
    std::inclusive_scan(crossing.begin(), crossing.end(), crossing.begin());
    std::inclusive_scan(saved.begin(), saved.end(), saved.begin());
    const auto narrowest = [&](double from, double to) {
      const auto place = [&](double share) {
        return crossing.begin() +
               (std::ranges::lower_bound(saved, share * saved.back()) - saved.begin());
      };
      return std::min_element(place(from) + 1, place(to) + 1 + (place(from) == place(to) ? 1 : 0));
    };
    const double count =
        std::clamp(std::round(std::sqrt(saved.back() / std::max(*narrowest(0.25, 0.75), 1.0))), 2.0,
                   max_segments);
    std::vector<NodeId> cuts;
    for (int cut = 1; cut < static_cast<int>(count); ++cut)
      cuts.push_back(static_cast<NodeId>(narrowest((cut - 0.5) / count, (cut + 0.5) / count) -
                                         crossing.begin()));
    return cuts;
  }

  const ir::Graph& graph_;
  std::vector<int> segments_;
};

class Scheduler {
 public:
  Scheduler(const ir::Graph& graph, const Phases& phases, const Recomputation& recomputation)
      : old_(graph),
        phases_(phases),
        is_deferred_(find_deferred()),
        segments_(graph, phases, is_deferred_, recomputation),
        images_(graph.size()),
        copies_(graph.size()) {}

  ir::Graph run() && {
    for (const ir::Port& input : old_.inputs())
      images_[input.node] = graph_.add_input(input.info, old_[input.node].type.shape);
    const std::vector<int> uses = old_.use_counts();
    NodeId update = 0;
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (id == phases_.update) update = graph_.size();
      if (uses[id] > 0 && !is_deferred_[id]) image(id);
    }
    for (const ir::Port& output : old_.outputs())
      graph_.add_output(output.info, image(output.node));
    return passes::hoist(graph_, update);
  }

 private:
  [[nodiscard]] std::vector<bool> find_deferred() const {
    std::vector<bool> found(old_.size());
    for (NodeId id = 0; id < phases_.backward; ++id) found[id] = old_[id].origin == labels_origin;
    return found;
  }

  /// Recurses only through deferred nodes, as all others are there already.
  Value image(NodeId id) {
    if (images_[id]) return images_[id];
    const ir::Node& node = old_[id];
    const bool is_backward = phases_.backward <= id && id < phases_.update;
    ir::Values operands;
    for (const NodeId input : node.inputs) {
      const bool is_dropped =
          segments_[input] != Segments::kept && node.op->role(operands.size()) == ir::Role::data;
      if (is_backward && is_dropped && !copies_[input]) repeat(segments_[input]);
      operands.push_back(is_backward && is_dropped ? copies_[input] : image(input));
    }
    graph_.set_origin(node.origin);
    return images_[id] = graph_.add(node.op, operands);
  }

  /// Its kept inputs pass through a node of their own, or passes would merge the copy with the
  /// first.
  void repeat(int segment) {
    std::map<NodeId, Value> inputs;
    for (NodeId id = 0; id < phases_.backward; ++id) {
      if (segments_[id] != segment) continue;
      const ir::Node& node = old_[id];
      graph_.set_origin(node.origin);
      ir::Values operands;
      for (const NodeId input : node.inputs) {
        Value operand = images_[input];
        if (node.op->role(operands.size()) == ir::Role::data && segments_[input] == segment) {
          operand = copies_[input];
        } else if (node.op->role(operands.size()) == ir::Role::data &&
                   operand.node().stage == ir::Stage::run &&
                   operand.as<ops::Transpose>() == nullptr && operand.as<ir::Input>() == nullptr &&
                   operand.type().items.empty()) {
          if (!inputs[input]) inputs[input] = ops::after(operand, {});
          operand = inputs[input];
        }
        operands.push_back(operand);
      }
      copies_[id] = graph_.add(node.op, operands);
    }
  }

  const ir::Graph& old_;
  Phases phases_;
  std::vector<bool> is_deferred_;
  Segments segments_;
  ir::Graph graph_;
  ir::Values images_;
  ir::Values copies_;
};

}  // namespace

ir::Graph schedule_step(const ir::Graph& graph, const Phases& phases,
                        const Recomputation& recomputation) {
  return Scheduler(graph, phases, recomputation).run();
}

}  // namespace syclone::train
