// The public graph: reads, describes, derives and writes ONNX files.
#include "syclone/graph.hpp"

#include "core/error.hpp"
#include "onnx/compose/adapters.hpp"
#include "onnx/compose/variants.hpp"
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

/// The model of the file that `make` gives.
template <class Make>
std::shared_ptr<const ir::Model> derive(const Make& make) {
  return failing_as(ErrorKind::model,
                    [&] { return std::make_shared<ir::Model>(interchange::import_model(make())); });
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
std::vector<TensorInfo> Graph::defaulted_inputs() const { return model_->defaulted_inputs; }
std::vector<TensorInfo> Graph::outputs() const { return model_->outputs; }
std::vector<TensorInfo> Graph::weights() const { return model_->weights; }
const std::map<std::string, int>& Graph::operators() const {
  return interchange::operators_of(*model_->source());
}

std::map<std::string, int> Graph::host_operators() const {
  return interchange::host_operators_of(*model_->source());
}

ModelInfo Graph::info() const { return interchange::info_of(*model_->source()); }

std::map<std::string, std::string> Graph::metadata() const {
  return interchange::metadata_of(*model_->source());
}

Graph Graph::with_metadata(const std::map<std::string, std::string>& entries) const {
  return Graph(derive([&] { return interchange::with_metadata(*model_->source(), entries); }));
}

Graph Graph::with_weights(const Tensors& weights) const {
  interchange::Initializers values;
  for (const auto& [name, tensor] : weights) values.emplace(name, copy_to(tensor, {}));
  return Graph(derive([&] { return interchange::with_initializers(*model_->source(), values); }));
}

Graph Graph::cut(const std::vector<std::string>& outputs,
                 const std::vector<std::string>& inputs) const {
  return Graph(derive([&] { return interchange::cut(*model_->source(), outputs, inputs); }));
}

std::optional<LastLayer> find_last_layer(const Graph& model, const std::string& output) {
  return interchange::find_last_layer(*model.model_->source(), output);
}

Graph lora(const Graph& model, const LoraOptions& options) {
  return Graph(derive([&] { return interchange::add_adapters(*model.model_->source(), options); }));
}

Graph merge_adapters(const Graph& model) {
  return Graph(derive([&] { return interchange::merge_adapters(*model.model_->source()); }));
}

void Graph::save(const std::filesystem::path& path) const {
  interchange::save_model(*model_->source(), {}, path);
}

std::string Graph::serialize() const {
  return failing_as(ErrorKind::model,
                    [&] { return interchange::serialize_model(*model_->source()); });
}

}  // namespace syclone
