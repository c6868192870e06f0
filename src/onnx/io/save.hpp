// Writing a model out, as it was read but for some of its weights.
#pragma once

#include <filesystem>
#include <string>

#include "onnx/io/opaque.hpp"

namespace syclone::interchange {

/// Throws `Error` past ONNX's limit of 2 GiB.
std::string serialize_model(const Source& source);

/// Past that limit, the weights go to a file beside the model. Unless it `keeps_mode`, dropout and
/// batch norms are written as for inference.
void save_model(const Source& source, const Initializers& replaced,
                const std::filesystem::path& path, bool keeps_mode = true);

}  // namespace syclone::interchange
