#include "devices/cpu/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>

#include "core/shape.hpp"

namespace syclone::cpu {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const std::size_t separator = line.find(": ");
    if (line.starts_with("model name") && separator != std::string::npos)
      return line.substr(separator + 2);
  }
  return "CPU";
}

std::optional<int> quota_cores(const fs::path& root) {
  std::optional<int> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // Any ancestor can set a limit, and a container sees its own group as the top one.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      const auto quota =
          own_quota(root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu") / group);
      if (quota) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

int usable_cores() {
  std::array<cpu_set_t, 8> allowed{};  // One set holds 1024 cores.
  sched_getaffinity(0, sizeof allowed, allowed.data());
  const int cores = std::max(CPU_COUNT_S(sizeof allowed, allowed.data()), 1);
  return std::min(cores, quota_cores("/").value_or(cores));
}

}  // namespace syclone::cpu
