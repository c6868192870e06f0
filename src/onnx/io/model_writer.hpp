// Writes an ONNX model node by node, for a front end that has no file. This header does not include
// protobuf.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/program.hpp"
#include "ir/registry.hpp"
#include "onnx/io/opaque.hpp"

namespace syclone::interchange {

class ModelWriter {
 public:
  struct Output {
    TensorInfo info;
    std::string value;
    bool is_sparse;  ///< Then the output is the matrix's values.
  };

  ModelWriter();
  ModelWriter(const ModelWriter&) = delete;
  ModelWriter& operator=(const ModelWriter&) = delete;
  ~ModelWriter();

  void add_input(const TensorInfo& info);

  /// Shows `check` the node as a block from `inputs` to `outputs`, and adds it unless that throws.
  void add_node(const std::string& name, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs, const ir::Attributes& attributes,
                const std::function<void(const ir::Block&)>& check);

  /// Adds a whole model, as `Builder::call` does.
  void add_model(std::shared_ptr<const Source> model, const std::vector<std::string>& inputs,
                 const std::vector<std::string>& outputs);

  [[nodiscard]] std::shared_ptr<const Source> finish(const std::vector<Output>& outputs,
                                                     Initializers initializers) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace syclone::interchange
