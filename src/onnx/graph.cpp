// The public graph: reads ONNX files and describes them.
#include "syclone/graph.hpp"

#include <fstream>
#include <limits>

#include "core/error.hpp"
#include "onnx/import.hpp"

namespace syclone {
namespace {

void check_size(std::uintmax_t bytes) {
  require(bytes <= std::numeric_limits<int>::max(),
          "it is past the limit of 2 GiB for an ONNX file: save its weights as external data");
}

void check_parsed(bool parsed, const onnx::ModelProto& model) {
  require(parsed && model.has_graph(),
          "it is not an ONNX model, is cut short, or nests graphs more than 30 deep");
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

}  // namespace

Graph Graph::load(const std::filesystem::path& path) {
  return blaming(concat("model '", path.string(), "'"), [&] {
    return Graph(std::make_shared<ir::Model>(
        interchange::import_model(read_model(path), std::filesystem::absolute(path))));
  });
}

Graph Graph::parse(std::span<const std::byte> bytes) {
  return blaming("the model", [&] {
    check_size(bytes.size());
    onnx::ModelProto model;
    check_parsed(model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())), model);
    return Graph(
        std::make_shared<ir::Model>(interchange::import_model(std::move(model), std::nullopt)));
  });
}

std::vector<TensorInfo> Graph::inputs() const { return model_->inputs; }
std::vector<TensorInfo> Graph::outputs() const { return model_->outputs; }
std::vector<TensorInfo> Graph::weights() const { return model_->weights; }
const std::map<std::string, int>& Graph::operators() const { return model_->operators; }

}  // namespace syclone
