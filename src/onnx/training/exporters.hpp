// What exporters leave in a file of the module that it was made from.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/io/source.hpp"
#include "onnx/training/provenance.hpp"

namespace syclone::interchange {

/// PyTorch's exporter lists the module's tensors, and marks the initializers that they became. Its
/// TorchScript exporter leaves only names.
class ExportNotes {
 public:
  struct ModuleTensor {
    std::string name;
    bool is_parameter = false;
  };

  explicit ExportNotes(const Source& source);

  [[nodiscard]] bool is_from_torchscript() const { return is_from_torchscript_; }
  [[nodiscard]] Provenance provenance(const std::string& initializer) const;

  /// The tensors that an initializer is, or was computed from.
  [[nodiscard]] std::vector<ModuleTensor> sources(const std::string& initializer) const;

  /// The tensors that were arguments of the call that a node comes from.
  [[nodiscard]] std::vector<ModuleTensor> arguments(const onnx::NodeProto& node) const;

  /// The note by which a new initializer counts as a parameter or as a constant.
  static onnx::ValueInfoProto mark(const std::string& name, const ir::StoredTensor& tensor,
                                   bool is_parameter);

 private:
  bool is_from_syclone_;
  bool is_from_pytorch_;
  bool is_from_torchscript_ = false;
  std::map<std::string, bool> is_parameter_;                  ///< By the name in the module.
  std::map<std::string, std::string> names_of_placeholders_;  ///< Which calls refer to them by.
  std::map<std::string, std::vector<std::string>> folded_from_;
  std::map<std::string, bool> marks_;
};

/// The module that a node was called in, such as "encoder.layer.0". Empty if the file does not say.
std::string module_of(const onnx::NodeProto& node);

}  // namespace syclone::interchange
