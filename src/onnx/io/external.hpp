// Where a model keeps tensors outside its file, and which files it may read.
#pragma once

#include <onnx/onnx_pb.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace syclone::interchange {

struct ExternalData {
  std::filesystem::path location;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length;
};

inline bool is_external(const onnx::TensorProto& proto) {
  return proto.data_location() == onnx::TensorProto::EXTERNAL;
}

/// Throws `Error` for a location that leaves the model's folder.
ExternalData describe_external(const onnx::TensorProto& proto);

/// Whether `data`, whose links end at `target`, is one of the model's own files. A model that came
/// with links must not read others, such as those of another repository in the same cache.
bool belongs_to(const std::filesystem::path& model, const std::filesystem::path& data,
                const std::filesystem::path& target);

/// The files of all external data that a model refers to, in order and each once.
std::vector<std::string> list_locations(const onnx::ModelProto& model);

}  // namespace syclone::interchange
