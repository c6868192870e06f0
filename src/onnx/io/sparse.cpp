#include "onnx/io/sparse.hpp"

#include <algorithm>

#include "onnx/io/nodes.hpp"
#include "ops/sparse/patterns/pattern.hpp"

namespace syclone::interchange {
namespace {

bool should_stay_sparse(const onnx::SparseTensorProto& proto, const onnx::GraphProto& graph) {
  constexpr double max_dense_elements = 1 << 28;
  const std::string& name = proto.values().name();
  const int type = proto.values().data_type();
  const auto needs_dense = [&](const onnx::NodeProto& node) {
    return operator_of(node) != "MatMul" && operator_of(node) != "Gemm" &&
           std::ranges::count(names_read(node), name) != 0;
  };
  return (type == onnx::TensorProto::FLOAT || type == onnx::TensorProto::DOUBLE) &&
         proto.dims_size() == 2 && proto.dims(1) > 0 &&
         static_cast<double>(proto.dims(0)) * static_cast<double>(proto.dims(1)) >
             max_dense_elements &&
         std::ranges::none_of(graph.node(), needs_dense) &&
         std::ranges::count(graph.input(), name, &onnx::ValueInfoProto::name) == 0 &&
         std::ranges::count(graph.output(), name, &onnx::ValueInfoProto::name) == 0;
}

sparse::Matrix read_matrix(const onnx::SparseTensorProto& proto, const Store& store) {
  const Tensor values = read_tensor(proto.values(), store);
  const Tensor indices = read_tensor(proto.indices(), store);
  const Shape count{values.size()};
  const bool is_flat = indices.shape() == count;
  require(values.shape() == count && indices.dtype() == DType::int64 &&
              (is_flat || indices.shape() == Shape{count[0], 2}),
          "its indices do not fit its values");
  const Tensor rows = Tensor::empty(DType::int64, count);
  const Tensor columns = Tensor::empty(DType::int64, count);
  const auto* given = indices.data<const std::int64_t>();
  for (std::int64_t entry = 0; entry < count[0]; ++entry) {
    rows.data<std::int64_t>()[entry] = is_flat ? given[entry] / proto.dims(1) : given[2 * entry];
    columns.data<std::int64_t>()[entry] =
        is_flat ? given[entry] % proto.dims(1) : given[2 * entry + 1];
  }
  const auto [pattern, sources] =
      Pattern::of_coordinates(proto.dims(0), proto.dims(1), rows, columns);
  require(!sources, "its indices do not rise");
  return {pattern, values};
}

}  // namespace

void keep_large_matrices_sparse(onnx::ModelProto& model, const Store& store,
                                Initializers& initializers) {
  onnx::GraphProto& graph = *model.mutable_graph();
  auto& protos = *graph.mutable_sparse_initializer();
  const int count = protos.size();
  for (auto proto = protos.begin(); proto != protos.end();) {
    if (!should_stay_sparse(*proto, graph)) {
      ++proto;
      continue;
    }
    const std::string name = proto->values().name();
    blaming(concat("initializer '", name, "'"), [&] {
      const auto [pattern, values] = read_matrix(*proto, store);
      const auto add = [&](std::string_view part, const Tensor& tensor) {
        std::string own = concat(name, ".", part);
        require(initializers.emplace(own, tensor).second, "it is defined twice");
        return own;
      };
      *graph.add_node() = make_node("syclone.Sparse",
                                    {add("values", values), add("offsets", pattern.offsets()),
                                     add("indices", pattern.indices())},
                                    {name}, {{"columns", std::int64_t{pattern.columns()}}});
    });
    proto = protos.erase(proto);
  }
  if (protos.size() == count) return;
  auto& opset = *model.add_opset_import();
  opset.set_domain("syclone");
  opset.set_version(1);
}

}  // namespace syclone::interchange
