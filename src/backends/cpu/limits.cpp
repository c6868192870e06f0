#include "backends/cpu/limits.hpp"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include "core/shape.hpp"

namespace syclone::cpu {
namespace {

namespace fs = std::filesystem;

/// The folders of the process's control groups and of their ancestors, any of which can set a
/// limit. A container sees its own group as the top one.
std::vector<fs::path> list_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      folders.push_back(root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller) / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

/// One group's own quota. No limit is written "max" in version 2 and -1 in version 1.
std::optional<int> own_quota(const fs::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream limit(group / "cpu.max"); limit) {
    limit >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

/// The number that follows `key` in a file, or else its first.
std::optional<std::size_t> read_entry(const fs::path& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) continue;
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<int> quota_cores(const fs::path& root) {
  std::optional<int> tightest;
  for (const fs::path& group : list_groups(root, "cpu")) {
    if (const auto quota = own_quota(group)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

std::optional<std::size_t> free_memory(const fs::path& root) {
  const auto kibibytes = read_entry(root / "proc/meminfo", "MemAvailable:");
  if (!kibibytes) return std::nullopt;
  std::size_t free = *kibibytes << 10;
  for (const fs::path& group : list_groups(root, "memory")) {
    // The names of versions 2 and 1. Cached files would give way, so they do not count as used.
    for (const auto& [file, key] :
         {std::pair{"memory.max", "anon"}, {"memory.limit_in_bytes", "total_rss"}}) {
      if (const auto limit = read_entry(group / file))
        free = std::min(
            free, *limit - std::min(read_entry(group / "memory.stat", key).value_or(0), *limit));
    }
  }
  return free;
}

}  // namespace syclone::cpu
