// The public graph: reads ONNX files and describes them.
#include "syclone/graph.hpp"

#include <fstream>
#include <limits>

#include "core/error.hpp"
#include "onnx/import.hpp"
#include "onnx/ports.hpp"

namespace syclone {
namespace {

void check_size(std::uintmax_t bytes) {
  require(bytes <= std::numeric_limits<int>::max(),
          "it is past the limit of 2 GiB for an ONNX file: save its weights as external data");
}

void check_parsed(bool parsed, const onnx::ModelProto& model) {
  require(parsed && model.has_graph(), "it is not an ONNX model, or is cut short");
}

onnx::ModelProto read_model(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  require(!error, "cannot read it: ", error.message());
  check_size(bytes);
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read it: ", std::generic_category().message(errno));

  constexpr std::string_view pointer = "version https://git-lfs";
  std::string start(pointer.size(), '\0');
  file.read(start.data(), std::ssize(start));
  require(start != pointer, "it is a Git LFS pointer and not an ONNX model: run `git lfs pull`");
  file.clear();
  file.seekg(0);

  onnx::ModelProto model;
  check_parsed(model.ParseFromIstream(&file), model);
  return model;
}

std::map<std::string, int> count_operators(const onnx::ModelProto& model) {
  std::map<std::string, int> counts;
  for (const auto& node : model.graph().node()) ++counts[node.op_type()];
  return counts;
}

std::vector<TensorInfo> infos_of(const std::vector<ir::Port>& ports) {
  std::vector<TensorInfo> infos;
  infos.reserve(ports.size());
  for (const ir::Port& port : ports) infos.push_back(port.info);
  return infos;
}

}  // namespace

Graph Graph::load(const std::filesystem::path& path) {
  return blaming(concat("model '", path.string(), "'"), [&] {
    onnx::ModelProto model = read_model(path);
    return Graph(interchange::import_model(model, path.parent_path()), count_operators(model));
  });
}

Graph Graph::parse(std::span<const std::byte> bytes) {
  return blaming("the model", [&] {
    check_size(bytes.size());
    onnx::ModelProto model;
    check_parsed(model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())), model);
    return Graph(interchange::import_model(model, std::nullopt), count_operators(model));
  });
}

Graph::Graph(ir::Graph&& graph, std::map<std::string, int> operators)
    : graph_(std::make_shared<ir::Graph>(std::move(graph))), operators_(std::move(operators)) {}

std::vector<TensorInfo> Graph::inputs() const { return infos_of(graph_->inputs()); }

std::vector<TensorInfo> Graph::outputs() const { return infos_of(graph_->outputs()); }

std::vector<TensorInfo> Graph::weights() const {
  std::vector<TensorInfo> infos;
  for (ir::NodeId id = 0; id < graph_->size(); ++id) {
    if (const auto* weight = (*graph_)[id].as<ir::Parameter>())
      infos.push_back(interchange::describe(weight->name, weight->type));
  }
  return infos;
}

}  // namespace syclone
