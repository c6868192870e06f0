#include <gtest/gtest.h>

#include <atomic>
#include <fstream>
#include <map>
#include <random>
#include <thread>

#include "backends/cpu/cores.hpp"
#include "backends/cpu/limits.hpp"
#include "backends/cpu/thread_pool.hpp"

namespace syclone::cpu {
namespace {

/// Counts each task's runs, and notes a task that starts before the launches ahead of it are done.
struct Witness {
  std::atomic<std::int64_t>* finished;
  std::atomic<bool>* early;
  int* runs;
  std::int64_t earlier_tasks;
  std::int64_t own_tasks;

  [[nodiscard]] std::int64_t tasks() const { return own_tasks; }
  void run(std::int64_t task) const {
    if (*finished < earlier_tasks) *early = true;
    ++runs[earlier_tasks + task];
    ++*finished;
  }
};

void run_random_lists(unsigned seed) {
  std::mt19937 random(seed);
  for (int round = 0; round < 300; ++round) {
    std::atomic<std::int64_t> finished = 0;
    std::atomic<bool> early = false;
    std::vector<int> runs(2000);
    std::vector<Launch> launches;
    std::int64_t total = 0;
    while (launches.size() < 30) {
      const auto tasks = static_cast<std::int64_t>(random() % (random() % 2 == 0 ? 3 : 60));
      launches.emplace_back(Witness{&finished, &early, runs.data(), total, tasks});
      total += tasks;
    }
    run_launches(launches, static_cast<int>(1 + random() % 6));
    runs.resize(total);
    ASSERT_EQ(runs, std::vector<int>(total, 1));
    ASSERT_FALSE(early);
  }
}

TEST(ThreadPool, RunsEachTaskOnceAndInOrderForConcurrentCallers) {
  std::vector<std::jthread> callers(3);
  for (unsigned seed = 0; std::jthread& caller : callers)
    caller = std::jthread(run_random_lists, seed++);
}

using Files = std::map<std::string, std::string>;

template <class Reader>
auto read_from(const Files& files, Reader read) {
  const auto root =
      std::filesystem::path(testing::TempDir()) / ("cgroups" + std::to_string(getpid()));
  for (const auto& [name, contents] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << contents;
  }
  const auto found = read(root);
  std::filesystem::remove_all(root);
  return found;
}

std::optional<int> quota_of(const Files& files) { return read_from(files, quota_cores); }

TEST(FreeMemory, IsTheLeastThatTheMachineOrAGroupLeaves) {
  Files files{{"proc/meminfo", "MemTotal: 90 kB\nMemAvailable: 8 kB\n"},
              {"proc/self/cgroup", "0::/job/step\n"},
              {"sys/fs/cgroup/job/step/memory.max", "max\n"}};
  EXPECT_EQ(read_from(files, free_memory), 8192);
  files["sys/fs/cgroup/job/memory.max"] = "5000\n";
  files["sys/fs/cgroup/job/memory.stat"] = "file 2000\nanon 1000\n";
  EXPECT_EQ(read_from(files, free_memory), 4000);
  files["proc/self/cgroup"] = "7:memory:/docker/abc\n";
  files["sys/fs/cgroup/memory/memory.limit_in_bytes"] = "700\n";
  files["sys/fs/cgroup/memory/memory.stat"] = "total_rss 900\n";
  EXPECT_EQ(read_from(files, free_memory), 0);
}

TEST(Quota, IsTheTightestOfTheAncestors) {
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/pods/one\n"},
                      {"sys/fs/cgroup/cpu.max", "800000 100000\n"},
                      {"sys/fs/cgroup/pods/cpu.max", "250000 100000\n"},
                      {"sys/fs/cgroup/pods/one/cpu.max", "max 100000\n"}}),
            3);
}

TEST(Quota, ReadsVersionOneInsideAContainer) {
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n"},
                      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            1);
}

TEST(Quota, MayBeAbsent) { EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/\n"}}), std::nullopt); }

}  // namespace
}  // namespace syclone::cpu
