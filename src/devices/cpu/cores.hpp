// What the operating system says about the processor.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace syclone::cpu {

std::string processor_name();

/// The tightest CPU quota of the process's control groups, in cores and rounded up.
/// `root` is where "proc" and "sys" are found.
std::optional<int> quota_cores(const std::filesystem::path& root);

/// The cores that the calling thread's affinity and the process's quota allow.
int usable_cores();

}  // namespace syclone::cpu
