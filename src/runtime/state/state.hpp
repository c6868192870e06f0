// What a `State` keeps between runs.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "runtime/exec/queued_run.hpp"
#include "runtime/state/stepper.hpp"
#include "syclone/session.hpp"

namespace syclone {

struct State::Contents {
  /// All are by the inputs' names.
  struct Kept {
    Data values;
    std::map<std::string, runtime::Cache> caches;  ///< Of the values that are views of one.
    std::set<std::string> unchanged;  ///< The values that the last run left as they were.
  };

  /// Keeps what a run gave. If that run may yet fail, what it replaces is remembered.
  void advance(Kept next, const std::shared_ptr<runtime::QueuedRun>& run);

  /// Goes back to before a failed run on a stream, once its error has reached the caller. Until
  /// then later runs read its results, and fail with it, so that no run is skipped unnoticed.
  /// With `waits`, an error that has not reached the caller is thrown here.
  void settle(bool waits);

  void reset();

  std::map<std::string, std::string> links;
  Mutex in_use;
  Kept kept;

 private:
  struct Step {
    std::shared_ptr<runtime::QueuedRun> run;
    Kept before;
  };

  std::deque<Step> undecided_;  ///< The oldest first.
};

}  // namespace syclone
