// What the process may use of the machine. `root` is where "proc" and "sys" are found.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace syclone::cpu {

/// The tightest CPU quota of the process's control groups, in cores and rounded up.
std::optional<int> quota_cores(const std::filesystem::path& root = "/");

/// What the process could still fill without swapping, also within its control groups' limits.
std::optional<std::size_t> free_memory(const std::filesystem::path& root = "/");

}  // namespace syclone::cpu
