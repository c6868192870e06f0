#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace syclone::cpu {

/// What the process could still fill without swapping, also within its container's limit.
std::optional<std::size_t> free_memory(const std::filesystem::path& root = "/");

}  // namespace syclone::cpu
