#include "train/program.hpp"

#include "ir/ports.hpp"
#include "runtime/exec/instance.hpp"

namespace syclone::train {
namespace {

/// Names that no model's inputs or weights are likely to have.
std::string own_name(std::string_view kind, std::size_t position) {
  return concat("syclone ", kind, " ", position);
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
  return open(ir::describe("", type), type.shape);
}

void Program::add_output(ir::Value value) {
  graph_->add_output(ir::describe(own_name("output", graph_->outputs().size()), value.type()),
                     value);
}

ir::Values Program::take_outputs() {
  const ir::Graph old = std::exchange(*graph_, {});
  ir::Values inputs;
  for (const ir::Port& input : old.inputs())
    inputs.push_back(graph_->add_input(input.info, old[input.node].type.shape));
  return splice(old, *graph_, inputs);
}

Runner Program::compile(Device& device, const runtime::Settings& settings) const {
  return [instance = std::make_shared<runtime::Instance>(*graph_, device, settings),
          bound = bound_](std::vector<Tensor> inputs) {
    inputs.insert(inputs.end(), bound.begin(), bound.end());
    return instance->run(inputs);
  };
}

}  // namespace syclone::train
