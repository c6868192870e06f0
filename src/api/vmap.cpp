// The public transform from one sample to many.
#include "ops/vmap.hpp"

#include <algorithm>

#include "onnx/io/import.hpp"
#include "runtime/exec/declared.hpp"

namespace syclone {
namespace {

/// A name for the new axis that no input has yet.
std::string name_axis(const std::vector<TensorInfo>& inputs) {
  using Size = decltype(TensorInfo::shape)::value_type;
  std::string name = "samples";
  const auto has_it = [&](const TensorInfo& info) {
    return std::ranges::count(info.shape, Size(name)) != 0;
  };
  while (std::ranges::any_of(inputs, has_it)) name += '_';
  return name;
}

}  // namespace

Graph vmap(const Graph& model, const std::vector<std::string>& over) {
  return failing_as(ErrorKind::model, [&] {
    require(!over.empty(), "`over` needs the name of an input");
    const ir::Model& given = *model.model_;
    for (const std::string& name : over) runtime::find_port(name, given.inputs, "input");
    const ir::Graph one =
        given.graph ? *given.graph : interchange::trace_model(*given.source(), {}).graph;
    const std::string axis = name_axis(given.inputs);
    const auto for_each_sample = [&](TensorInfo info) {
      info.shape.emplace(info.shape.begin(), axis);
      return info;
    };

    ir::Graph many;
    ir::Values inputs;
    std::vector<bool> is_batch;
    for (const ir::Port& input : one.inputs()) {
      is_batch.push_back(std::ranges::count(over, input.info.name) != 0);
      ir::Dims shape = one[input.node].type.shape;
      if (is_batch.back())
        shape.insert(shape.begin(), ir::Dim::symbol(concat(axis, "#", inputs.size())));
      inputs.push_back(
          many.add_input(is_batch.back() ? for_each_sample(input.info) : input.info, shape));
    }
    const ir::Values results = ops::splice_for_samples(one, inputs, is_batch);
    for (auto result = results.begin(); const ir::Port& output : one.outputs())
      many.add_output(for_each_sample(output.info), *result++);
    return Graph(std::make_shared<ir::Model>(interchange::adopt_graph(std::move(many))));
  });
}

}  // namespace syclone
