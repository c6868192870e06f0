// Dealing a machine's GPUs and cores to its ranks.
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <iostream>
#include <map>
#include <mutex>

#include "backends/cpu/cores.hpp"
#include "backends/cpu/limits.hpp"
#include "core/error.hpp"
#include "distributed/launcher.hpp"
#include "distributed/ranks.hpp"
#include "syclone/ranks.hpp"

namespace syclone {
namespace {

using Cores = Ranks::Cores;

/// SYCL lists CPUs too, and CUDA the GPUs that are too old.
std::string deal_gpu(const DeviceInfo& first_choice, int local_rank) {
  std::vector<DeviceInfo> gpus = devices();
  std::erase_if(gpus, [&](const DeviceInfo& info) {
    return !info.is_gpu || info.id.backend != first_choice.id.backend;
  });
  return to_string(gpus.empty() ? first_choice.id : gpus[local_rank % gpus.size()].id);
}

/// All get as many, since each step waits for the slowest.
int deal_threads(const std::vector<Cores>& local, std::optional<int> quota) {
  const Cores own = Ranks::own_cores();
  const std::int64_t sharers = std::ranges::count(local, own.first, &Cores::first);
  std::int64_t threads = own.count / std::max<std::int64_t>(sharers, 1);
  if (quota) threads = std::min(threads, *quota / std::ssize(local));
  return static_cast<int>(std::max<std::int64_t>(threads, 1));
}

/// What an unbound process would have. A thread of its own asks for all, and sees what it gets.
int count_unbound_cores() {
  const auto ask = [] {
    std::array<cpu_set_t, 8> cores{};
    std::memset(cores.data(), -1, sizeof cores);
    sched_setaffinity(0, sizeof cores, cores.data());
    sched_getaffinity(0, sizeof cores, cores.data());
    return CPU_COUNT_S(sizeof cores, cores.data());
  };
  return std::async(std::launch::async, ask).get();
}

/// By default Open MPI's `mpirun` binds each of a few ranks to a single core.
void warn_of_idle_cores(const std::vector<Cores>& local, std::optional<int> quota) {
  std::map<std::int64_t, std::int64_t> counts;
  for (const Cores& cores : local) counts[cores.first] = cores.count;
  std::int64_t bound = 0;
  for (const auto& [first, count] : counts) bound += count;
  const int unbound = count_unbound_cores();
  const int allowed = std::min(unbound, quota.value_or(unbound));
  if (bound + std::ssize(local) > allowed) return;  // Not one more thread for each.
  std::cerr << concat("syclone: the ranks are bound to ", bound, " of this machine's ", allowed,
                      " cores. To use all, give mpirun `--bind-to none` or `--map-by slot:PE=",
                      allowed / std::ssize(local), "`\n");
}

}  // namespace

SessionOptions place_rank(SessionOptions options) {
  const Ranks* ranks = Ranks::join();
  const bool is_under_open_mpi = find_launcher() == Launcher::open_mpi;
  if (ranks == nullptr && !is_under_open_mpi) return options;
  const int local_rank = ranks != nullptr ? ranks->local_rank() : 0;
  const DeviceInfo device = find_device(options.device);
  if (device.id.backend != Backend::cpu && options.device.find(':') == std::string::npos)
    options.device = deal_gpu(device, local_rank);
  if (options.threads != 0) return options;

  const auto local = ranks != nullptr ? ranks->local_cores() : std::vector{Ranks::own_cores()};
  const std::optional<int> quota = cpu::quota_cores();
  options.threads = deal_threads(local, quota);
  if (is_under_open_mpi && device.id.backend == Backend::cpu && local_rank == 0) {
    static std::once_flag warned;
    std::call_once(warned, warn_of_idle_cores, local, quota);
  }
  return options;
}

}  // namespace syclone
