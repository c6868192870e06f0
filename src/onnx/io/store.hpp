// The tensors of a model whose elements its messages do not hold.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "ir/stored.hpp"

namespace syclone::interchange {

/// External data is mapped from its files. Large tensors of the model's own file are *held*: read
/// straight into the memory that keeps them, while their messages only refer to them, as to
/// external data. Copies share all of it.
class Store {
 public:
  /// For a model that came as bytes, and so can have no external data.
  Store() = default;
  explicit Store(const std::filesystem::path& model) : model_(std::filesystem::absolute(model)) {}

  /// Takes the place of the elements in `proto`.
  void hold(onnx::TensorProto& proto, const ir::StoredTensor& elements);

  /// The tensor that a message refers to, if that is held.
  [[nodiscard]] std::optional<ir::StoredTensor> find(const onnx::TensorProto& proto) const;

  /// Lets go of it, once the message is gone.
  void forget(const onnx::TensorProto& proto);

  /// The file of external data at `location`. Throws `Error` unless it is one of the model's own.
  /// Any number of threads may call it.
  [[nodiscard]] std::shared_ptr<MappedFile> open(const std::filesystem::path& location) const;

 private:
  struct Files {
    Mutex mutex;
    std::map<std::filesystem::path, std::shared_ptr<MappedFile>> by_location;
  };

  std::optional<std::filesystem::path> model_;
  std::map<std::string, ir::StoredTensor> held_;
  std::shared_ptr<Files> files_ = std::make_shared<Files>();
};

/// Whether a message refers to a held tensor, and not to a file.
bool is_held(const onnx::TensorProto& proto);

}  // namespace syclone::interchange
