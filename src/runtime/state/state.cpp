#include "runtime/state/state.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"

namespace syclone {
namespace {

using Status = runtime::QueuedRun::Status;

/// Each holds the values of its time, so more of them make a call wait for the oldest.
constexpr std::size_t max_undecided_runs = 64;

}  // namespace

void State::Contents::advance(Kept next, const std::shared_ptr<runtime::QueuedRun>& run) {
  if (run && run->status() != Status::sound) undecided_.push_back({run, std::move(kept)});
  kept = std::move(next);
}

void State::Contents::settle(bool waits) {
  waits = waits || (undecided_.size() >= max_undecided_runs &&
                    undecided_.front().run->finish() == Status::failed);
  Status oldest = Status::sound;
  while (!undecided_.empty()) {
    oldest = waits ? undecided_.front().run->finish() : undecided_.front().run->status();
    if (oldest != Status::sound) break;
    undecided_.pop_front();
  }
  const bool is_reported =
      std::ranges::any_of(undecided_, [](const Step& step) { return step.run->is_reported(); });
  if (oldest != Status::failed || !(is_reported || waits)) return;

  undecided_.back().run->finish();  // It may still be writing behind the end of a cache.
  const Step failed = std::move(undecided_.front());
  undecided_.clear();
  kept = failed.before;
  if (!is_reported) blaming("an earlier run with this state failed", [&] { failed.run->wait(); });
}

void State::Contents::reset() {
  undecided_.clear();
  kept = {};
}

void State::reset() {
  const std::scoped_lock lock(contents_->in_use);
  contents_->reset();
}

Data State::values() const {
  const std::scoped_lock lock(contents_->in_use);
  contents_->settle(true);
  Data values = contents_->kept.values;
  for (const auto& [name, cache] : contents_->kept.caches) values[name] = cache.value();
  return values;
}

void State::rewind(std::int64_t count) {
  const std::scoped_lock lock(contents_->in_use);
  contents_->settle(true);
  auto& [values, caches, unchanged] = contents_->kept;
  if (count == 0) return;
  require<InputError>(!values.empty(), "cannot rewind a state that holds nothing");
  for (const auto& [name, value] : values) {
    const auto cache = caches.find(name);
    require<InputError>(cache != caches.end() || unchanged.contains(name),
                        "cannot rewind the state: its '", name, "' does not grow in place");
    require<InputError>(cache == caches.end() || (0 < count && count <= cache->second.length),
                        "cannot rewind the state by ", count, ": expected 0 to ",
                        cache == caches.end() ? 0 : cache->second.length);
  }
  for (auto& [name, cache] : caches) {
    cache.length -= count;
    values[name] = cache.view();
  }
}

}  // namespace syclone
