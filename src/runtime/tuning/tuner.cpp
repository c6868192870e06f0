#include "runtime/tuning/tuner.hpp"

#include <algorithm>
#include <chrono>

namespace syclone::runtime {
namespace {

/// Each method is tried at several times, as a machine's speed drifts.
constexpr int sweeps = 3;
constexpr int min_runs = 3;
constexpr std::chrono::milliseconds trial_time{300};

/// The default keeps its place unless another method needs less than this share of its time.
constexpr double clear_win = 0.97;

struct Contest {
  std::vector<std::string> methods;
  std::map<std::string, double> best_seconds{};
};

using Contests = std::map<std::string, Contest>;

void enter_times(Contests& contests, const std::vector<KernelRecord>& records) {
  std::map<std::pair<std::string, std::string>, double> totals;
  for (const KernelRecord& record : records) {
    if (contests.contains(record.problem))
      totals[{record.problem, record.method}] += record.seconds;
  }
  for (const auto& [key, seconds] : totals) {
    double& best = contests[key.first].best_seconds.emplace(key.second, seconds).first->second;
    best = std::min(best, seconds);
  }
}

TunedProblem judge(const std::string& problem, const Contest& contest) {
  const std::string& usual = contest.methods.front();
  const double usual_seconds = contest.best_seconds.at(usual);
  TunedProblem result{problem, usual, usual_seconds, usual, usual_seconds};
  for (const auto& [method, seconds] : contest.best_seconds) {
    if (seconds < std::min(result.seconds, clear_win * usual_seconds)) {
      result.method = method;
      result.seconds = seconds;
    }
  }
  return result;
}

}  // namespace

std::vector<TunedProblem> find_best_methods(const std::function<ProfiledRun(Methods)>& open,
                                            const Progress& progress) {
  Contests contests;
  int most_methods = 0;
  const std::vector<KernelRecord> untuned = open({})();
  for (const KernelRecord& record : untuned) {
    if (!record.problem.empty()) contests[record.problem].methods = record.methods;
    most_methods = std::max(most_methods, static_cast<int>(record.methods.size()));
  }
  enter_times(contests, untuned);

  const int trials = sweeps * most_methods;
  for (int trial = 0; trial < trials; ++trial) {
    if (progress) progress(trial, trials);
    Methods methods;
    for (const auto& [problem, contest] : contests)
      methods[problem] = contest.methods[trial % contest.methods.size()];
    const ProfiledRun run = open(std::move(methods));
    run();
    const auto deadline = std::chrono::steady_clock::now() + trial_time;
    for (int runs = 0; runs < min_runs || std::chrono::steady_clock::now() < deadline; ++runs)
      enter_times(contests, run());
  }
  if (progress) progress(trials, trials);

  std::vector<TunedProblem> results;
  for (const auto& [problem, contest] : contests) results.push_back(judge(problem, contest));
  return results;
}

}  // namespace syclone::runtime
