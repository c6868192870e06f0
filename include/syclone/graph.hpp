#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "syclone/tensor.hpp"

namespace syclone {

namespace ir {
struct Model;
}

/// A model's input or output. A dimension is a size, a name, or "" where nothing is known.
struct TensorInfo {
  std::string name;
  DType dtype;
  std::vector<std::variant<std::int64_t, std::string>> shape;
  bool has_shape = true;     ///< False if even the number of dimensions is open.
  bool is_sequence = false;  ///< Then `dtype` and `shape` describe its tensors.
  bool is_optional = false;

  /// Set for a map, or a sequence of maps. Then `dtype` is that of the values.
  std::optional<DType> key_dtype{};
};

/// What a file says of itself.
struct ModelInfo {
  std::string producer;
  std::string graph_name;
  std::string domain;
  std::string description;
  std::string graph_description;
  std::int64_t version = 0;
};

struct LastLayer;
struct LoraOptions;

/// An imported model, not yet bound to a device. Copies are cheap and share the weights.
class Graph {
 public:
  /// Reads an ONNX file, and its external data from the same folder.
  static Graph load(const std::filesystem::path& path);

  /// Reads a serialised ONNX model that holds all its data.
  static Graph parse(std::span<const std::byte> bytes);

  /// The same with more initializers, which are dense host tensors and are not copied.
  static Graph parse(std::span<const std::byte> bytes, const Tensors& initializers);

  /// Without those that are initializers too, which a run may feed but need not.
  [[nodiscard]] std::vector<TensorInfo> inputs() const;
  [[nodiscard]] std::vector<TensorInfo> defaulted_inputs() const;  ///< Those.
  [[nodiscard]] std::vector<TensorInfo> outputs() const;
  [[nodiscard]] std::vector<TensorInfo> weights() const;

  /// How often the file uses each ONNX operator.
  [[nodiscard]] const std::map<std::string, int>& operators() const;

  /// The same for the nodes that run on the host whatever the device, as those that read text do.
  [[nodiscard]] std::map<std::string, int> host_operators() const;

  [[nodiscard]] ModelInfo info() const;

  /// The file's `metadata_props`.
  [[nodiscard]] std::map<std::string, std::string> metadata() const;

  /// The same model with more of them. An empty text removes its entry.
  [[nodiscard]] Graph with_metadata(const std::map<std::string, std::string>& entries) const;

  /// The same model with copies of other values for some weights.
  [[nodiscard]] Graph with_weights(const Tensors& weights) const;

  /// The part that computes the values named `outputs`, from those named `inputs` and whichever of
  /// the model's inputs it still needs. Without `outputs`, it has the model's.
  [[nodiscard]] Graph cut(const std::vector<std::string>& outputs,
                          const std::vector<std::string>& inputs = {}) const;

  /// Writes standard ONNX, whole or not at all. Past 2 GiB, the weights go to a file beside it.
  void save(const std::filesystem::path& path) const;

  /// The bytes of that file. Throws `Error` past 2 GiB.
  [[nodiscard]] std::string serialize() const;

 private:
  friend class Builder;
  friend class Generator;
  friend class Session;
  friend class Trainer;
  friend Graph grad(const Graph&, const std::vector<std::string>&, const std::vector<std::string>&);
  friend std::pair<Graph, Graph> split_grad(const Graph&, const std::vector<std::string>&,
                                            const std::vector<std::string>&);
  friend Graph vmap(const Graph&, const std::vector<std::string>&);
  friend Graph lora(const Graph&, const LoraOptions&);
  friend Graph merge_adapters(const Graph&);
  friend std::optional<LastLayer> find_last_layer(const Graph&, const std::string&);
  explicit Graph(std::shared_ptr<const ir::Model> model) : model_(std::move(model)) {}

  std::shared_ptr<const ir::Model> model_;
};

/// The model, with an input "Y_grad" for each output Y in `of`, and an output "X_grad" for each
/// input or weight X in `wrt`: the gradient of the sum of Y times Y_grad. An earlier output of that
/// name gives way. Throws `Error`, with the node's name, for a path that cannot be differentiated.
Graph grad(const Graph& model, const std::vector<std::string>& of,
           const std::vector<std::string>& wrt);

/// The same gradient as a forward and a backward pass, in which weights are inputs. The first gives
/// the model's outputs and then "saved 0", "saved 1" and so on. The second takes those, "Y_grad"
/// and some of the first one's inputs, and gives "X_grad".
std::pair<Graph, Graph> split_grad(const Graph& model, const std::vector<std::string>& of,
                                   const std::vector<std::string>& wrt);

/// The model for many samples at once. The inputs `over` and all outputs get a first axis of
/// samples, which share the other inputs. Of a gradient, it gives each sample's own.
Graph vmap(const Graph& model, const std::vector<std::string>& over);

/// The operators that have a definition of Syclone's own or in the standard, with their domains.
std::vector<std::string> supported_operators();

}  // namespace syclone
