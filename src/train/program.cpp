#include "train/program.hpp"

#include <numeric>

#include "onnx/io/import.hpp"
#include "onnx/io/ports.hpp"
#include "runtime/exec/instance.hpp"

namespace syclone::train {
namespace {

/// Names that no model's inputs or weights are likely to have.
std::string own_name(std::string_view kind, std::size_t position) {
  return concat("syclone ", kind, " ", position);
}

std::vector<std::size_t> all_outputs(const ir::Graph& graph) {
  std::vector<std::size_t> positions(graph.outputs().size());
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

Runner interpret(const ir::Graph& graph, Device& device, const runtime::Settings& settings) {
  const ir::Model model = interchange::adopt_graph(graph);
  return [instance = std::make_shared<runtime::Instance>(model, device, settings),
          ports = model.inputs, outputs = all_outputs(graph)](const std::vector<Tensor>& inputs) {
    Data feeds;
    for (auto input = inputs.begin(); const TensorInfo& port : ports) feeds[port.name] = *input++;
    std::vector<bool> on_device(outputs.size(), true);
    on_device[0] = false;
    std::vector<Tensor> results;
    for (Datum& result : instance->run({feeds, outputs, on_device, {}}))
      results.push_back(std::get<Tensor>(std::move(result)));
    return results;
  };
}

Runner plan(const ir::Graph& graph, Device& device, const runtime::Settings& settings) {
  return [engine = std::make_shared<runtime::Engine>(graph, device, settings),
          outputs = all_outputs(graph)](const std::vector<Tensor>& inputs) {
    const auto destination = [&](std::size_t index, const runtime::Plan::Output& output) {
      return index == 0 ? Tensor::empty(output.dtype, output.shape) : engine->allocate(output);
    };
    return engine->run(inputs, outputs, destination, std::nullopt);
  };
}

}  // namespace

ir::Value Program::open(TensorInfo info, const ir::Dims& shape) {
  if (info.name.empty()) info.name = own_name("input", graph_->inputs().size());
  info.shape.resize(shape.size(), "");
  return graph_->add_input(info, shape);
}

ir::Value Program::bind(const Tensor& tensor) {
  bound_.push_back(tensor);
  const ir::Type type{tensor.dtype(), ir::to_dims(tensor.shape())};
  return open(interchange::describe("", type), type.shape);
}

void Program::add_output(ir::Value value) {
  graph_->add_output(
      interchange::describe(own_name("output", graph_->outputs().size()), value.type()), value);
}

ir::Values Program::take_outputs() {
  const ir::Graph old = std::exchange(*graph_, {});
  ir::Values inputs;
  for (const ir::Port& input : old.inputs())
    inputs.push_back(graph_->add_input(input.info, old[input.node].type.shape));
  return splice(old, *graph_, inputs);
}

Runner Program::compile(Device& device, const runtime::Settings& settings) const {
  const bool is_interpreted = graph_->needs(&ir::Op::is_control_flow);
  return [run = (is_interpreted ? interpret : plan)(*graph_, device, settings),
          bound = bound_](std::vector<Tensor> inputs) {
    inputs.insert(inputs.end(), bound.begin(), bound.end());
    return run(std::move(inputs));
  };
}

}  // namespace syclone::train
