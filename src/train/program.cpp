#include "train/program.hpp"

#include "ir/ports.hpp"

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
  return {std::make_shared<runtime::Instance>(*graph_, device, settings), bound_};
}

std::vector<Tensor> Runner::operator()(const std::vector<Tensor>& inputs) const {
  std::vector<Tensor> all = std::exchange(operands_, {});
  if (all.empty()) {
    all.resize(inputs.size());
    all.insert(all.end(), bound_.begin(), bound_.end());
  }
  std::ranges::copy(inputs, all.begin());
  std::vector<Tensor> results = instance_->run(all);
  std::fill_n(all.begin(), inputs.size(), Tensor());
  operands_ = std::move(all);
  return results;
}

std::size_t Runner::arena_bytes(std::vector<Shape> shapes) const {
  for (const Tensor& tensor : bound_) shapes.push_back(tensor.shape());
  const auto plan = instance_->plan_for(shapes);
  return plan ? plan->arena_bytes() : 0;
}

}  // namespace syclone::train
