#include "runtime/plan/float64.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "device/registry.hpp"

namespace syclone::runtime {
namespace {

bool is_float64(const ir::Type& type) {
  return real_type(type.dtype) == DType::float64 || std::ranges::any_of(type.items, is_float64);
}

std::vector<ir::NodeId> data_operands(const ir::Node& node) {
  std::vector<ir::NodeId> operands;
  for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
    if (node.op->role(operand) == ir::Role::data) operands.push_back(node.inputs[operand]);
  }
  return operands;
}

}  // namespace

void check_float64(const ir::Graph& graph, const Target& target, DeviceId device) {
  if (target.has_float64) return;
  for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
    for (const ir::Port& port : *ports) {
      require<DeviceError>(!is_float64(graph[port.node].type), device,
                           " has no float64 arithmetic, and '", port.info.name,
                           "' is float64: convert the model to float32, or ask for device 'cpu'");
    }
  }
}

bool uses_float64(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[id];
  if (node.as<ir::Item>() != nullptr) return is_float64(node.type);
  return node.op->needs_float64() || is_float64(node.type) ||
         std::ranges::any_of(data_operands(node),
                             [&](ir::NodeId operand) { return is_float64(graph[operand].type); });
}

std::vector<ir::NodeId> find_host_inputs(const ConcreteGraph& graph, ir::NodeId id,
                                         const std::function<bool(ir::NodeId)>& holds) {
  std::set<ir::NodeId> inputs;
  std::set<ir::NodeId> seen;
  for (std::vector pending{id}; !pending.empty();) {
    const ir::Node& node = graph.graph[pending.back()];
    pending.pop_back();
    require<DeviceError>(!node.op->is_random(), node.origin,
                         ": the device has no float64 arithmetic, in which this draws numbers");
    for (const ir::NodeId operand : data_operands(node)) {
      const ir::Type& type = graph.type(operand);
      if (!seen.insert(operand).second || graph.graph[operand].stage != ir::Stage::run ||
          type.elements || product(type.shape) == 0)
        continue;
      if (!type.items.empty() || (is_float64(type) && !holds(operand))) {
        pending.push_back(operand);
      } else {
        inputs.insert(operand);
      }
    }
  }
  return {inputs.begin(), inputs.end()};
}

std::vector<View> hand_to_host(Emitter& emit, const ConcreteGraph& graph,
                               std::span<const ir::NodeId> inputs, const std::vector<View>& views,
                               std::span<const ir::NodeId> results) {
  Device& host = open_device({});
  const auto planning = host.make_queue(1);
  PlanBuilder builder(host, *planning, host_target());
  const passes::Storage storage(builder.target());
  Lowerer lowerer(graph, storage, builder);
  for (auto view = views.begin(); const ir::NodeId id : inputs) {
    lowerer.provide(id, builder.add_input(view->dtype, Layout::dense(view->shape())));
    ++view;
  }
  std::vector<View> ports = views;
  for (auto id = results.begin(); const View& result : lowerer.lower(results)) {
    const DType dtype = graph.type(*id++).dtype;
    builder.add_output(result, dtype);
    ports.push_back(emit.allocate(dtype, result.shape()));
  }

  emit.drive_from_host(ports, [&]() -> Procedure {
    return [&host, ports, given = views.size(),
            plan = std::make_shared<const Plan>(builder.finish())](HostDriver& driver) {
      std::vector<Tensor> copies;
      std::vector<void*> addresses;
      for (const View& port : ports) {
        addresses.push_back(copies.emplace_back(Tensor::empty(port.dtype, port.shape())).data());
        if (copies.size() <= given) driver.read(port, addresses.back());
      }
      failing_as(ErrorKind::input, [&] { plan->run_once(host, *host.make_queue(1), addresses); });
      for (std::size_t port = given; port < ports.size(); ++port)
        driver.write(ports[port], addresses[port]);
    };
  });
  return {ports.begin() + std::ssize(views), ports.end()};
}

}  // namespace syclone::runtime
