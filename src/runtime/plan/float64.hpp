// Steps in float64 on a device that has none. The definitions of some operators have such steps for
// their exactness, as Resize has for its coordinates. The host computes them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/plan/lowerer.hpp"

namespace syclone::runtime {

/// Throws `DeviceError` for a graph that takes or gives float64, unless the target has that.
void check_float64(const ir::Graph& graph, const Target& target, DeviceId device);

/// Whether a node's kernels compute in float64, or move it.
bool uses_float64(const ir::Graph& graph, ir::NodeId id);

/// The values that the host needs from the device for such a node. It computes the float64 before
/// the node itself, unless the device `holds` that, and all that is known before a run.
std::vector<ir::NodeId> find_host_inputs(const ConcreteGraph& graph, ir::NodeId id,
                                         const std::function<bool(ir::NodeId)>& holds);

/// Appends a step in which the host computes `results` from `inputs`, which lie in dense `views`.
std::vector<View> hand_to_host(Emitter& emit, const ConcreteGraph& graph,
                               std::span<const ir::NodeId> inputs, const std::vector<View>& views,
                               std::span<const ir::NodeId> results);

}  // namespace syclone::runtime
