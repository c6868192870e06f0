#include "backends/cpu/cores.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <vector>

#include "backends/cpu/limits.hpp"
#include "device/settings.hpp"

namespace syclone::cpu {
namespace {

using Cores = std::array<cpu_set_t, 8>;  // One set holds 1024 cores.

/// The cores of each place of a loaded OpenMP runtime, if it binds threads.
std::vector<Cores> find_openmp_places() {
  std::vector<std::string> libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* found) {
        const std::string name = std::filesystem::path(library->dlpi_name).filename();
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

int usable_cores() {
  const Cores allowed = allowed_cores();
  const int cores = std::max(CPU_COUNT_S(sizeof allowed, allowed.data()), 1);
  return std::min(cores, quota_cores().value_or(cores));
}

void unbind_thread() {
  const Cores allowed = allowed_cores();
  sched_setaffinity(0, sizeof allowed, allowed.data());
}

}  // namespace syclone::cpu
