// Passes do not edit a graph. They build a new one, node by node.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.hpp"

namespace syclone::passes {

using ir::Value;

/// The node that is being carried over to the new graph.
class Site {
 public:
  [[nodiscard]] ir::NodeId id() const { return id_; }
  [[nodiscard]] const ir::Node& node() const { return old_[id_]; }

  /// The node's operands in the new graph.
  [[nodiscard]] const std::vector<Value>& operands() const { return operands_; }

  /// What an earlier node of the old graph has become. Fixed nodes come before all others.
  [[nodiscard]] Value image(ir::NodeId id) const { return images_[id]; }

  /// How often the old graph uses what `value` stands for. Zero for a value that a rule added.
  [[nodiscard]] int uses(Value value) const {
    return value.id() < std::ssize(uses_) ? uses_[value.id()] : 0;
  }

  /// Carries the node over as it is.
  [[nodiscard]] Value keep() const { return graph_.add(node().op, operands_); }

 private:
  friend ir::Graph rewrite(const ir::Graph&, const std::vector<ir::NodeId>&,
                           const std::function<Value(const Site&)>&);
  Site(const ir::Graph& old, ir::Graph& graph) : old_(old), graph_(graph), images_(old.size()) {}

  const ir::Graph& old_;
  ir::Graph& graph_;
  ir::NodeId id_ = 0;
  std::vector<Value> operands_;
  std::vector<Value> images_;
  std::vector<int> uses_;
};

/// Calls `rule` for each live node but the inputs. It gives the replacement, or null to keep it.
ir::Graph rewrite(const ir::Graph& old, const std::function<Value(const Site&)>& rule);

/// The same in a given order of all nodes.
ir::Graph rewrite(const ir::Graph& old, const std::vector<ir::NodeId>& order,
                  const std::function<Value(const Site&)>& rule);

}  // namespace syclone::passes
