#include "backends/cpu/free_memory.hpp"

#include <algorithm>
#include <fstream>
#include <string>

namespace syclone::cpu {
namespace {

/// The number that follows `key` in a file.
std::optional<std::size_t> read_entry(const std::filesystem::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) continue;
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<std::size_t> free_memory(const std::filesystem::path& root) {
  const auto kibibytes = read_entry(root / "proc/meminfo", "MemAvailable:");
  if (!kibibytes) return std::nullopt;
  std::size_t free = *kibibytes << 10;
  // A container sees its own group at the root. Cached files would give way.
  if (const auto limit = read_entry(root / "sys/fs/cgroup/memory.max", "")) {
    const std::size_t used = read_entry(root / "sys/fs/cgroup/memory.stat", "anon").value_or(0);
    free = std::min(free, *limit - std::min(used, *limit));
  }
  return free;
}

}  // namespace syclone::cpu
