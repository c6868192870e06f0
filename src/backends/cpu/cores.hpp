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

/// The cores that the calling thread's affinity and the process's quota allow. That OpenMP has
/// bound the thread to one of its places does not count.
int usable_cores();

/// Undoes such a binding, which a new thread inherits.
void unbind_thread();

}  // namespace syclone::cpu
