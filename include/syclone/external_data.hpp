#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace syclone {

/// The files that an ONNX file keeps tensors in, relative to its folder. They need not exist yet.
/// Throws `Error` for a location that leaves the folder.
std::vector<std::string> external_files(const std::filesystem::path& model);

}  // namespace syclone
