#include "backends/cpu/cores.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <memory>
#include <vector>

#include "core/shape.hpp"
#include "device/settings.hpp"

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

using Cores = std::array<cpu_set_t, 8>;  // One set holds 1024 cores.

/// The cores of each place of a loaded OpenMP runtime, if it binds threads.
std::vector<Cores> find_openmp_places() {
  std::vector<std::string> libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* found) {
        const std::string name = fs::path(library->dlpi_name).filename();
        if (name.starts_with("libgomp") || name.starts_with("libomp") ||
            name.starts_with("libiomp"))
          static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &libraries);
  std::vector<Cores> places;
  for (const std::string& path : libraries) {
    const std::unique_ptr<void, int (*)(void*)> library(
        dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    if (!library) continue;
    const auto count = reinterpret_cast<int (*)()>(dlsym(library.get(), "omp_get_num_places"));
    const auto size =
        reinterpret_cast<int (*)(int)>(dlsym(library.get(), "omp_get_place_num_procs"));
    const auto list =
        reinterpret_cast<void (*)(int, int*)>(dlsym(library.get(), "omp_get_place_proc_ids"));
    if (count == nullptr || size == nullptr || list == nullptr) continue;
    for (int place = 0; place < count(); ++place) {
      std::vector<int> ids(size(place));
      list(place, ids.data());
      Cores& cores = places.emplace_back();
      for (const int id : ids) CPU_SET_S(id, sizeof cores, cores.data());
    }
  }
  return places;
}

/// The calling thread's cores. If OpenMP has bound it to one place, those of all places, which is
/// what the process had before.
Cores allowed_cores() {
  Cores own{};
  sched_getaffinity(0, sizeof own, own.data());
  // A runtime that is asked for its places starts, so it is asked only if it may have bound.
  constexpr std::array binders{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  if (std::ranges::all_of(binders, [](const char* name) { return setting(name).empty(); }))
    return own;
  Cores all{};
  bool is_bound = false;
  for (const Cores& place : find_openmp_places()) {
    is_bound = is_bound || CPU_EQUAL_S(sizeof own, own.data(), place.data());
    CPU_OR_S(sizeof all, all.data(), all.data(), place.data());
  }
  return is_bound ? all : own;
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
  const Cores allowed = allowed_cores();
  const int cores = std::max(CPU_COUNT_S(sizeof allowed, allowed.data()), 1);
  return std::min(cores, quota_cores("/").value_or(cores));
}

void unbind_thread() {
  const Cores allowed = allowed_cores();
  sched_setaffinity(0, sizeof allowed, allowed.data());
}

}  // namespace syclone::cpu
