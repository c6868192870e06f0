#include "runtime/engine.hpp"

#include <algorithm>

namespace syclone::runtime {
namespace {

constexpr std::size_t max_plans = 64;

}  // namespace

std::shared_ptr<const Plan> Engine::find_plan(const PlanKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = plans_.find(key);
  if (found == plans_.end()) return nullptr;
  found->second.last_use = ++clock_;
  return found->second.plan;
}

std::shared_ptr<const Plan> Engine::plan(const PlanKey& key) {
  if (auto plan = find_plan(key)) return plan;
  const std::scoped_lock planning(planning_);
  if (auto plan = find_plan(key)) return plan;
  auto plan = std::make_shared<const Plan>(planner_.plan(key));

  const std::scoped_lock lock(mutex_);
  if (plans_.size() == max_plans) {
    plans_.erase(std::ranges::min_element(plans_, {},
                                          [](const auto& entry) { return entry.second.last_use; }));
  }
  plans_.emplace(key, CachedPlan{plan, ++clock_});
  return plan;
}

void Engine::with_context(const std::function<void(Context&)>& action) {
  std::unique_ptr<Context> context;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    context = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!context) context = std::make_unique<Context>(device_, threads_);
  action(*context);  // A context that failed is dropped.
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(context));
}

void Engine::set_weight(const std::string& name, const Tensor& value) {
  const std::scoped_lock planning(planning_);
  planner_.set_weight(name, value);
  const std::scoped_lock lock(mutex_);
  plans_.clear();
  idle_.clear();  // Their bound plans would keep the old weights alive.
}

}  // namespace syclone::runtime
