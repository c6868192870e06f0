// The public graph: reads, describes and writes ONNX files.
#include "syclone/graph.hpp"

#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <fstream>
#include <limits>

#include "core/error.hpp"
#include "onnx/io/external.hpp"
#include "onnx/io/import.hpp"
#include "onnx/io/save.hpp"
#include "syclone/external_data.hpp"

namespace syclone {
namespace {

void check_size(std::uintmax_t bytes) {
  require(bytes <= std::numeric_limits<int>::max(),
          "it is past the limit of 2 GiB for an ONNX file: save its weights as external data");
}

interchange::ParsedModel read_model(const std::filesystem::path& path) {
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

  constexpr int buffer_bytes = 1 << 17;
  google::protobuf::io::IstreamInputStream stream(&file, buffer_bytes);
  return interchange::parse_model(stream, static_cast<int>(bytes));
}

/// What goes wrong in `action` is the fault of the model that `subject` names.
template <class Action>
auto reading(std::string_view subject, const Action& action) {
  return failing_as(ErrorKind::model, [&] { return blaming(subject, action); });
}

}  // namespace

Graph Graph::load(const std::filesystem::path& path) {
  return reading(concat("model '", path.string(), "'"), [&] {
    return Graph(std::make_shared<ir::Model>(interchange::import_model(
        std::make_shared<interchange::Source>(read_model(path), std::filesystem::absolute(path)))));
  });
}

std::vector<std::string> external_files(const std::filesystem::path& model) {
  return reading(concat("model '", model.string(), "'"),
                 [&] { return interchange::list_locations(read_model(model).proto); });
}

Graph Graph::parse(std::span<const std::byte> bytes) { return parse(bytes, {}); }

Graph Graph::parse(std::span<const std::byte> bytes, const Tensors& initializers) {
  return reading("the model", [&] {
    interchange::Initializers given;
    for (const auto& [name, tensor] : initializers) {
      require(tensor.is_dense() && tensor.device() == DeviceId{}, "initializer '", name,
              "' is not a dense tensor on the host");
      given.emplace(name, tensor);
    }
    check_size(bytes.size());
    const auto size = static_cast<int>(bytes.size());
    google::protobuf::io::ArrayInputStream stream(bytes.data(), size);
    return Graph(
        std::make_shared<ir::Model>(interchange::import_model(std::make_shared<interchange::Source>(
            interchange::parse_model(stream, size), std::nullopt, std::move(given)))));
  });
}

std::vector<TensorInfo> Graph::inputs() const { return model_->inputs; }
std::vector<TensorInfo> Graph::outputs() const { return model_->outputs; }
std::vector<TensorInfo> Graph::weights() const { return model_->weights; }
const std::map<std::string, int>& Graph::operators() const { return model_->source()->operators; }

void Graph::save(const std::filesystem::path& path) const {
  interchange::save_model(*model_->source(), {}, path);
}

std::string Graph::serialize() const {
  return failing_as(ErrorKind::model,
                    [&] { return interchange::serialize_model(*model_->source()); });
}

}  // namespace syclone
