// The public graph: reads, describes and writes ONNX files.
#include "syclone/graph.hpp"

#include "core/error.hpp"
#include "onnx/io/import.hpp"
#include "onnx/io/save.hpp"
#include "syclone/external_data.hpp"

namespace syclone {
namespace {

/// What goes wrong in `action` is the fault of the model that `subject` names.
template <class Action>
auto reading(std::string_view subject, const Action& action) {
  return failing_as(ErrorKind::model, [&] { return blaming(subject, action); });
}

}  // namespace

Graph Graph::load(const std::filesystem::path& path) {
  return reading(concat("model '", path.string(), "'"), [&] {
    return Graph(
        std::make_shared<ir::Model>(interchange::import_model(interchange::read_source(path))));
  });
}

std::vector<std::string> external_files(const std::filesystem::path& model) {
  return reading(concat("model '", model.string(), "'"),
                 [&] { return interchange::list_external_files(model); });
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
    return Graph(std::make_shared<ir::Model>(
        interchange::import_model(interchange::parse_source(bytes, std::move(given)))));
  });
}

std::vector<TensorInfo> Graph::inputs() const { return model_->inputs; }
std::vector<TensorInfo> Graph::outputs() const { return model_->outputs; }
std::vector<TensorInfo> Graph::weights() const { return model_->weights; }
const std::map<std::string, int>& Graph::operators() const {
  return interchange::operators_of(*model_->source());
}

void Graph::save(const std::filesystem::path& path) const {
  interchange::save_model(*model_->source(), {}, path);
}

std::string Graph::serialize() const {
  return failing_as(ErrorKind::model,
                    [&] { return interchange::serialize_model(*model_->source()); });
}

}  // namespace syclone
