#include "runtime/exec/engine.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/interrupt.hpp"
#include "device/registry.hpp"
#include "runtime/exec/recycling.hpp"

namespace syclone::runtime {
namespace {

constexpr std::size_t max_plans = 64;
constexpr std::size_t plans_per_later_segment = 4;

std::vector<std::int64_t> read_integers(const Tensor& tensor) {
  require(tensor.size() <= ir::max_tracked_elements, "a list of sizes has the shape ",
          tensor.shape(), ": expected at most ", ir::max_tracked_elements, " elements");
  const Tensor host = copy_to(tensor, DeviceId{});
  std::vector<std::int64_t> values(host.size());
  for (std::int64_t index = 0; std::int64_t& value : values)
    value = Source{host.data(), host.dtype()}.load<std::int64_t>(index++);
  return values;
}

}  // namespace

std::optional<Planned> Engine::find_plan(const PlanKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = plans_.find(key);
  if (found == plans_.end()) return std::nullopt;
  found->second.last_use = ++clock_;
  return found->second.planned;
}

Planned Engine::plan(const PlanKey& key) {
  if (auto planned = find_plan(key)) return *planned;
  const std::scoped_lock planning(planning_);
  if (auto planned = find_plan(key)) return *planned;
  Planned planned = planner_.plan(key);

  const std::scoped_lock lock(mutex_);
  if (plans_.size() == max_plans + plans_per_later_segment * (planner_.segments().size() - 1)) {
    plans_.erase(std::ranges::min_element(plans_, {},
                                          [](const auto& entry) { return entry.second.last_use; }));
  }
  plans_.emplace(key, CachedPlan{planned, ++clock_});
  return planned;
}

void Engine::with_context(const std::function<void(Context&)>& action) {
  std::unique_ptr<Context> context;
  std::uint32_t serial = 0;
  if (const std::scoped_lock lock(mutex_); idle_.empty()) {
    serial = next_serial_++;
  } else {
    context = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!context) context = std::make_unique<Context>(device_, threads_, serial);
  action(*context);  // A context that failed is dropped.
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(context));
}

Tensor Engine::allocate(const Plan::Output& output) const {
  const std::size_t bytes = byte_count(output.dtype, output.shape);
  return {device_.is_host() ? allocate_recycled(bytes) : device_.allocate(bytes), output.dtype,
          output.shape, id_};
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs,
                                const std::vector<std::size_t>& outputs,
                                const Destination& destination, const Ordering& ordering) {
  const std::optional<Stream>& stream = ordering.stream;
  const std::vector<Segment>& segments = planner_.segments();
  check_not_inherited(id_);
  planner_.check_files();
  const bool host_reads = segments.size() > 1 || !segments.front().deciders.empty();
  if (stream && host_reads) device_.order_streams(*stream, std::nullopt);
  if (host_reads || !ordering.is_detached)
    await_producers(inputs, host_reads ? std::nullopt : stream);
  // A training step has a thousand inputs, so they are copied only if they must be.
  const auto is_usable = [&](const Tensor& input) {
    return input.device() == id_ || input.is_dense();
  };
  const bool is_direct = !host_reads && std::ranges::all_of(inputs, is_usable);
  std::unordered_map<ir::NodeId, Tensor> values;
  for (std::size_t index = 0; !is_direct && index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    values[segments.front().imports[index]] =
        is_usable(input) ? input : copy_to(input, input.device());
  }

  const Destination anywhere = [&](std::size_t, const Plan::Output& output) {
    return allocate(output);
  };
  std::shared_ptr<const Typing> earlier;
  for (auto segment = segments.begin();; ++segment) {
    const bool is_last = segment + 1 == segments.end();
    PlanKey key{.earlier = earlier, .outputs = is_last ? outputs : std::vector<std::size_t>()};
    std::vector<Tensor> gathered;
    if (!is_direct) {
      for (const ir::NodeId id : segment->imports) gathered.push_back(values.at(id));
    }
    const std::span<const Tensor> imports = is_direct ? inputs : gathered;
    key.imports.reserve(imports.size());
    for (const Tensor& tensor : imports)
      key.imports.push_back(tensor.device() == id_ ? layout_of(tensor)
                                                   : Layout::dense(tensor.shape()));
    for (const ir::NodeId id : segment->deciders)
      key.deciders.push_back(read_integers(values.at(id)));

    const Planned planned = plan(key);
    std::vector<Tensor> results;
    for (const Plan::Output& output : planned.plan->outputs)
      results.push_back((is_last ? destination : anywhere)(results.size(), output));
    std::shared_ptr<QueuedRun> queued;
    with_context([&](Context& context) {
      queued = context.run(planned.plan, imports, results, is_last ? ordering : Ordering{});
    });
    for (Tensor& result : results) result.set_producer(queued);
    if (is_last) return results;
    for (auto result = results.begin(); const ir::NodeId id : segment->exports)
      values[id] = *result++;
    earlier = planned.typing;
    poll_interrupt();
  }
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs) {
  const auto anywhere = [&](std::size_t, const Plan::Output& output) { return allocate(output); };
  return run(inputs, all_outputs(), anywhere);
}

std::vector<std::size_t> Engine::all_outputs() const {
  std::vector<std::size_t> positions(output_count_);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

std::shared_ptr<const Plan> Engine::plan_for(const std::vector<Shape>& shapes) {
  const std::vector<Segment>& segments = planner_.segments();
  if (!segments.front().deciders.empty()) return nullptr;
  PlanKey key{.outputs = segments.size() == 1 ? all_outputs() : std::vector<std::size_t>()};
  for (const Shape& shape : shapes) key.imports.push_back(Layout::dense(shape));
  return plan(key).plan;
}

std::shared_ptr<const Plan> Engine::prepare(const std::vector<Shape>& shapes) {
  auto first = plan_for(shapes);
  if (first) with_context([&](Context& context) { context.reserve(*first); });
  return first;
}

void Engine::set_weight(const std::string& name, const ir::StoredTensor& value) {
  const std::scoped_lock planning(planning_);
  planner_.set_weight(name, value);
  const std::scoped_lock lock(mutex_);
  plans_.clear();
  idle_.clear();  // Their bound plans would keep the old weights alive.
}

}  // namespace syclone::runtime
