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

/// The key of the next run, if a state grows by as much again. So do the axes of other inputs that
/// are as long as its own, such as a mask's. There is none unless it is growing in place.
std::optional<PlanKey> guess_next(PlanKey key, const Plan& plan) {
  std::int64_t length = 0;
  std::int64_t growth = 0;
  for (const Feedback& feedback : key.feedback) {
    if (feedback.capacity.empty()) continue;
    const Shape& after = plan.outputs[feedback.output].shape;
    const auto [now, before] = std::ranges::mismatch(after, key.imports[feedback.input].shape);
    if (now == after.end()) continue;
    length = *now;
    growth = *now - *before;
  }
  if (growth == 0) return std::nullopt;
  for (Layout& layout : key.imports) {
    Extents shape = layout.shape;
    std::ranges::replace(shape, length, length + growth);
    if (shape != layout.shape) layout = Layout::dense(shape);
  }
  for (Feedback& feedback : key.feedback) {
    const Plan::Output& output = plan.outputs[feedback.output];
    feedback.capacity = output.capacity;
    key.imports[feedback.input] = {
        output.shape, dense_strides(output.capacity.empty() ? output.shape : output.capacity)};
  }
  return key;
}

Tensor corner_of(const Tensor& whole, const Shape& shape) {
  return {{std::make_shared<Tensor>(whole), whole.data()},
          whole.dtype(),
          shape,
          whole.device(),
          whole.strides()};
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

void Engine::plan_next(const PlanKey& key, const Planned& planned) {
  constexpr std::size_t plans_in_use = 2;
  const std::optional<PlanKey> next = guess_next(key, *planned.plan);
  if (!next) return;
  // Being two ahead, this thread need not keep step with the runs.
  if (const auto after = guess_next(*next, *plan(*next).plan)) plan(*after);
  // A growing state's plans serve once. They should neither crowd others out nor be freed by a run.
  served_.push_back(planned.plan);
  if (served_.size() > plans_in_use) served_.pop_front();
  const std::scoped_lock lock(mutex_);
  plans_.erase(key);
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

std::vector<Tensor> Engine::place_outputs(const Plan& plan, const Destination& destination,
                                          std::span<Link> links) const {
  std::vector<Tensor> places;
  for (const Plan::Output& output : plan.outputs)
    places.push_back(output.capacity.empty() ? destination(places.size(), output) : Tensor());
  for (Link& link : links) {
    const Plan::Output& output = plan.outputs[link.output];
    if (output.capacity.empty()) {
      link.capacity.reset();
      continue;
    }
    if (!link.capacity || link.capacity->shape() != output.capacity)
      link.capacity = allocate({.dtype = output.dtype, .shape = output.capacity});
    places[link.output] = *link.capacity;
  }
  return places;
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs,
                                const std::vector<std::size_t>& outputs,
                                const Destination& destination, std::optional<Stream> stream,
                                std::span<Link> links) {
  const std::vector<Segment>& segments = planner_.segments();
  check_not_inherited(id_);
  const bool host_reads = segments.size() > 1 || !segments.front().deciders.empty();
  if (stream && host_reads) device_.order_streams(*stream, std::nullopt);
  await_producers(inputs, host_reads ? std::nullopt : stream);
  std::unordered_map<ir::NodeId, Tensor> values;
  for (auto id = segments.front().imports.begin(); const Tensor& input : inputs) {
    values[*id++] =
        input.device() == id_ || input.is_dense() ? input : copy_to(input, input.device());
  }

  for (Link& link : links) {
    if (link.capacity && link.capacity->device() != id_) link.capacity.reset();
  }

  const Destination anywhere = [&](std::size_t, const Plan::Output& output) {
    return allocate(output);
  };
  std::shared_ptr<const Typing> earlier;
  for (auto segment = segments.begin();; ++segment) {
    const bool is_last = segment + 1 == segments.end();
    PlanKey key{.earlier = earlier, .outputs = is_last ? outputs : std::vector<std::size_t>()};
    std::vector<Tensor> imports;
    for (const ir::NodeId id : segment->imports) {
      const Tensor& tensor = imports.emplace_back(values.at(id));
      key.imports.push_back(tensor.device() == id_ ? layout_of(tensor)
                                                   : Layout::dense(tensor.shape()));
    }
    for (const ir::NodeId id : segment->deciders)
      key.deciders.push_back(read_integers(values.at(id)));

    const std::span<Link> own_links = is_last ? links : std::span<Link>();
    for (const Link& link : own_links)
      key.feedback.push_back(
          {link.output, link.input, link.capacity ? link.capacity->shape() : Shape()});

    const Planned planned = plan(key);
    const bool grows =
        std::ranges::any_of(links, [](const Link& link) { return link.capacity.has_value(); });
    if (grows && segments.size() == 1 && !device_.is_host())
      planning_ahead_.offer([this, key = std::move(key), planned] { plan_next(key, planned); });
    std::vector<Tensor> results =
        place_outputs(*planned.plan, is_last ? destination : anywhere, own_links);
    std::shared_ptr<QueuedRun> queued;
    with_context([&](Context& context) {
      queued = context.run(planned.plan, imports, results, is_last ? stream : std::nullopt);
    });
    for (const Link& link : own_links) {
      if (link.capacity)
        results[link.output] = corner_of(*link.capacity, planned.plan->outputs[link.output].shape);
    }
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
  return run(inputs, all_outputs(), anywhere, std::nullopt);
}

std::vector<std::size_t> Engine::all_outputs() const {
  std::vector<std::size_t> positions(output_count_);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

std::shared_ptr<const Plan> Engine::prepare(const std::vector<Shape>& shapes) {
  const std::vector<Segment>& segments = planner_.segments();
  if (!segments.front().deciders.empty()) return nullptr;
  PlanKey key{.outputs = segments.size() == 1 ? all_outputs() : std::vector<std::size_t>()};
  for (const Shape& shape : shapes) key.imports.push_back(Layout::dense(shape));
  auto first = plan(key).plan;
  with_context([&](Context& context) { context.reserve(*first); });
  return first;
}

void Engine::set_weight(const std::string& name, const Tensor& value) {
  const std::scoped_lock planning(planning_);
  planner_.set_weight(name, value);
  const std::scoped_lock lock(mutex_);
  plans_.clear();
  idle_.clear();  // Their bound plans would keep the old weights alive.
}

}  // namespace syclone::runtime
