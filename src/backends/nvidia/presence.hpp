#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace syclone::cuda {

/// What shows, without the driver's library, that this process is meant to have an NVIDIA GPU.
/// `root` is where "dev" and "sys" are found.
std::optional<std::string> find_gpu(const std::filesystem::path& root);

}  // namespace syclone::cuda
