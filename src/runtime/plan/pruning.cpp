#include "runtime/plan/pruning.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/linalg/matmul.hpp"

namespace syclone::runtime {
namespace {

bool looks_pruned(const Tensor& weight) {
  constexpr std::uint64_t samples = 256;
  constexpr std::uint64_t scatter = 0x9E3779B97F4A7C15;
  if (weight.size() == 0 || is_coded(weight.dtype())) return false;
  const Source source{weight.data(), weight.dtype()};
  std::uint64_t others = 0;
  for (std::uint64_t sample = 0; sample < samples; ++sample) {
    const auto position = static_cast<std::int64_t>((sample * scatter >> 32) * weight.size() >> 32);
    others += source.load<double>(position) != 0 ? 1 : 0;
  }
  return others < samples / 4;
}

/// Whether some weight that it is made from and that is as large looks pruned, as a mask would.
bool comes_from_pruned(const ConcreteGraph& graph, ir::NodeId id, int depth) {
  constexpr int max_depth = 6;
  const ir::Node& node = graph.graph[id];
  if (const auto* constant = node.as<ir::Constant>()) return looks_pruned(constant->tensor);
  if (node.as<ir::Parameter>() != nullptr) return looks_pruned(graph.value(node));
  return depth < max_depth &&
         std::ranges::any_of(
             node.inputs,
             [&](ir::NodeId input) {
               return product(graph.type(input).shape) == product(graph.type(id).shape) &&
                      comes_from_pruned(graph, input, depth + 1);
             });
}

sparse::Matrix compress(const Tensor& dense) {
  const std::int32_t columns = to_int32(dense.shape()[1]);
  sparse::Indices offsets{0};
  sparse::Indices indices;
  std::vector<float> kept;
  const auto* element = dense.data<const float>();
  for (std::int64_t row = 0; row < dense.shape()[0]; ++row) {
    for (std::int32_t column = 0; column < columns; ++column, ++element) {
      if (*element == 0) continue;
      indices.push_back(column);
      kept.push_back(*element);
    }
    offsets.push_back(to_int32(std::ssize(indices)));
  }
  for (std::int32_t column = 0; column < columns; ++column) indices.push_back(column);
  offsets.push_back(to_int32(std::ssize(indices)));
  kept.resize(indices.size());
  const Tensor values = Tensor::empty(DType::float32, {std::ssize(kept)});
  std::ranges::copy(kept, values.data<float>());
  return {sparse::Memo::intern(columns, sparse::tensor_of(offsets), sparse::tensor_of(indices)),
          values};
}

}  // namespace

std::optional<sparse::Matrix> compress_weight(const ConcreteGraph& graph, ir::NodeId id,
                                              bool transposed) {
  if (!comes_from_pruned(graph, id, 0)) return std::nullopt;
  const Tensor weight = evaluate_on_host(graph, id);
  if (!looks_pruned(weight)) return std::nullopt;
  if (!transposed) return compress(weight);
  return compress(compute_on_host([&](PlanBuilder& builder) {
    const View view = builder.constant(weight);
    const View turned = view.with(ops::swap_last_axes(view.layout));
    View dense = builder.allocate(view.dtype, turned.shape());
    ops::copy(builder, turned, dense);
    return dense;
  }));
}

}  // namespace syclone::runtime
