#include "runtime/plan/plan.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/portable/literal.hpp"
#include "runtime/plan/arena.hpp"
#include "runtime/plan/host_driver.hpp"
#include "runtime/plan/uploads.hpp"

namespace syclone::runtime {
namespace {

using Location = Plan::Buffer::Location;

class AddressBinder final : public Binder {
 public:
  AddressBinder(const Plan& plan, const Addresses& addresses)
      : plan_(plan), addresses_(addresses) {}

  std::int32_t* fault_flag() override { return addresses_.fault_flag; }
  std::uint64_t* draw_counter() override { return addresses_.draw_counter; }
  std::int32_t* arrival_counters() override { return addresses_.arrival_counters; }

 private:
  std::byte* address(const View& view, bool /*written*/) override {
    return plan_.address(view.buffer, addresses_);
  }

  const Plan& plan_;
  const Addresses& addresses_;
};

/// Notes which buffers a launch asks for. The launch itself is of no use.
class Probe final : public Binder {
 public:
  std::int32_t* fault_flag() override {
    signals = true;
    return nullptr;
  }
  std::uint64_t* draw_counter() override {
    signals = true;
    return nullptr;
  }

  std::int32_t* arrival_counters() override {
    signals = counts_arrivals = true;
    return nullptr;
  }

  std::vector<Plan::Use> uses;
  bool signals = false;
  bool counts_arrivals = false;
  double bytes = 0;

 private:
  std::byte* address(const View& view, bool written) override {
    uses.push_back({view.buffer, written});
    std::int64_t distinct = size_of(view.dtype);
    for (std::int64_t axis = 0; axis < view.layout.rank(); ++axis) {
      if (view.layout.strides[axis] != 0) distinct *= view.shape()[axis];
    }
    bytes += static_cast<double>(distinct);
    alignas(allocation_alignment) static std::byte somewhere;
    return &somewhere;
  }
};

}  // namespace

std::shared_ptr<void> allocate_arrival_counters(Device& device, Queue& queue) {
  static constexpr std::array<std::int32_t, Binder::arrival_counter_count> zeros{};
  std::shared_ptr<void> counters = device.allocate(sizeof(zeros));
  queue.copy(counters.get(), zeros.data(), sizeof(zeros));
  return counters;
}

std::byte* Plan::address(BufferId id, const Addresses& addresses) const {
  const Buffer& buffer = buffers[id];
  if (buffer.location == Location::arena) {
    std::size_t block = arena_ends.size() - 1;
    while (block > 0 && buffer.position < arena_ends[block - 1]) --block;
    return addresses.arena[block] + (buffer.position - (block == 0 ? 0 : arena_ends[block - 1]));
  }
  return static_cast<std::byte*>(
      buffer.location == Location::port ? addresses.ports[buffer.position] : buffer.memory.get());
}

Launch Plan::bind(std::size_t step, const Addresses& addresses) const {
  AddressBinder binder(*this, addresses);
  return steps[step].make(binder);
}

std::vector<Launch> Plan::bind(const Addresses& addresses) const {
  std::vector<Launch> launches;
  launches.reserve(steps.size());
  for (std::size_t step = 0; step < steps.size(); ++step) launches.push_back(bind(step, addresses));
  return launches;
}

void Plan::submit(Queue& queue, std::span<const Launch> launches, const Addresses& addresses,
                  std::size_t first) const {
  std::size_t done = 0;
  for (std::size_t index = 0; is_host_driven && index < launches.size(); ++index) {
    const Step& step = steps[first + index];
    if (!step.procedure) continue;
    queue.submit(launches.subspan(done, index - done));
    AddressBinder binder(*this, addresses);
    blaming(step.origin->name, [&] { step.procedure(binder, queue); });
    done = index + 1;
  }
  queue.submit(launches.subspan(done));
}

void Plan::run_once(Device& device, Queue& queue, std::vector<void*> ports) const {
  const auto flag = faults.empty() ? nullptr : device.allocate_shared(sizeof(std::int32_t));
  const auto counters = counts_arrivals ? allocate_arrival_counters(device, queue) : nullptr;
  Addresses addresses{.fault_flag = static_cast<std::int32_t*>(flag.get()),
                      .arrival_counters = static_cast<std::int32_t*>(counters.get()),
                      .ports = std::move(ports)};
  std::vector<std::shared_ptr<void>> blocks;
  for (std::size_t block = 0; block < arena_ends.size(); ++block) {
    blocks.push_back(device.allocate(block_bytes(block)));
    addresses.arena.push_back(static_cast<std::byte*>(blocks.back().get()));
  }
  if (flag) *addresses.fault_flag = 0;
  submit(queue, bind(addresses), addresses);
  queue.wait();
  if (flag && *addresses.fault_flag != 0) fail(faults.at(*addresses.fault_flag - 1));
}

std::vector<std::string> Plan::kernel_names() const {
  Probe probe;
  std::vector<std::string> names;
  for (const auto& step : steps) names.push_back(step.make(probe).name());
  return names;
}

KernelRecord Plan::describe(std::size_t step) const {
  const auto& [make, work, source, uses, signals, procedure] = steps[step];
  const Origin& origin = *source;
  const auto methods = origin.methods ? origin.methods() : std::vector<std::string>();
  Probe probe;
  return {.kernel = make(probe).name(),
          .origin = origin.name,
          .operations = work.operations,
          .bytes = work.bytes,
          .problem = origin.problem,
          .methods = methods,
          .method = methods.empty() ? "" : methods[origin.method]};
}

void PlanBuilder::set_origin(std::string_view name) {
  origin_name_ = name;
  origin_ = nullptr;
}

Plan::Origin& PlanBuilder::origin() {
  if (!origin_) origin_ = std::make_shared<Plan::Origin>(Plan::Origin{std::string(origin_name_)});
  return *origin_;
}

void PlanBuilder::append(LaunchMaker make, const Work& work) {
  Probe probe;
  make(probe);
  plan_.counts_arrivals |= probe.counts_arrivals;
  origin();
  plan_.steps.push_back({std::move(make),
                         {work.operations, work.bytes != 0 ? work.bytes : probe.bytes},
                         origin_,
                         std::move(probe.uses),
                         probe.signals});
}

void PlanBuilder::drive_from_host(const std::vector<View>& views,
                                  const std::function<Procedure()>& prepare) {
  const auto first_own = static_cast<BufferId>(plan_.buffers.size());
  auto procedure = [prepared = prepare(), &device = device_, target = target_](Binder& binder,
                                                                               Queue& queue) {
    runtime::drive_from_host(prepared, device, target, binder, queue);
  };
  std::vector<Plan::Use> uses;
  for (const View& view : views) uses.push_back({view.buffer, true});
  for (BufferId id = first_own; id < std::ssize(plan_.buffers); ++id) uses.push_back({id, true});
  origin();
  plan_.steps.push_back({[](Binder&) { return Launch(HostDriven{}); },
                         {},
                         origin_,
                         std::move(uses),
                         false,
                         std::move(procedure)});
}

std::size_t PlanBuilder::choose_by_name(std::string problem, MethodNames methods) {
  Plan::Origin& origin = this->origin();
  if (!origin.problem.empty()) return 0;
  if (methods_ != nullptr && methods_->contains(problem)) {
    const std::vector<std::string> names = methods();
    const auto tuned = std::ranges::find(names, methods_->at(problem));
    if (tuned != names.end()) origin.method = tuned - names.begin();
  }
  origin.problem = std::move(problem);
  origin.methods = std::move(methods);
  return origin.method;
}

View PlanBuilder::add_buffer(Plan::Buffer buffer, DType dtype, const Layout& layout) {
  if (buffer.bytes > target_.max_allocation_bytes) {
    fail<OutOfMemoryError>(device_.info().id, " is out of memory: cannot allocate ", buffer.bytes,
                           " bytes, as its largest allocation is ", target_.max_allocation_bytes);
  }
  plan_.buffers.push_back(std::move(buffer));
  return {static_cast<BufferId>(plan_.buffers.size() - 1), dtype, layout};
}

std::size_t PlanBuilder::add_port() {
  plan_.steps_of_port.emplace_back();
  return plan_.steps_of_port.size() - 1;
}

View PlanBuilder::allocate(DType dtype, const Extents& shape) {
  return add_buffer({.bytes = byte_count(dtype, shape)}, dtype, Layout::dense(shape));
}

View PlanBuilder::constant(const Tensor& tensor) {
  std::shared_ptr<void> memory;
  if (device_.is_host() && misalignment(tensor.data()) == 0) {
    memory = {std::make_shared<Tensor>(tensor), tensor.data()};
  } else {
    memory = device_.allocate(tensor.bytes());
    queue_.copy(memory.get(), tensor.data(), tensor.bytes());
  }
  return resident({memory, tensor.dtype(), Layout::dense(tensor.shape())});
}

View PlanBuilder::shared_constant(const Tensor& tensor) {
  if (device_.is_host()) return constant(tensor);
  return resident(
      {shared_upload(device_, queue_, tensor), tensor.dtype(), Layout::dense(tensor.shape())});
}

View PlanBuilder::literal(const Tensor& tensor) {
  portable::Literal outline{.count = static_cast<std::uint32_t>(tensor.bytes())};
  if (device_.is_host() || tensor.bytes() > outline.bytes.size()) return constant(tensor);
  std::copy_n(tensor.data<std::uint8_t>(), outline.count, outline.bytes.begin());
  View view = allocate(tensor.dtype(), tensor.shape());
  launch([=](Binder& bind) {
    portable::Literal kernel = outline;
    kernel.output = bind.write(view).as<std::uint8_t>();
    return kernel;
  });
  return view;
}

View PlanBuilder::resident(const Resident& value) {
  return add_buffer({.location = Location::resident, .memory = value.memory}, value.dtype,
                    value.layout);
}

std::int32_t PlanBuilder::fault(const std::string& message) {
  plan_.faults.push_back(origin_name_.empty() ? message : concat(origin_name_, ": ", message));
  return static_cast<std::int32_t>(plan_.faults.size());
}

View PlanBuilder::add_input(DType dtype, const Layout& layout) {
  return add_buffer({.location = Location::port, .position = add_port()}, dtype, layout);
}

void PlanBuilder::add_output(const View& view, DType dtype) {
  // If the result is a whole buffer of the arena, its kernel can write to the caller's memory.
  View output = view;
  const Plan::Buffer& source = plan_.buffers[view.buffer];
  if (source.location != Location::arena || view.dtype != dtype || !view.layout.is_dense() ||
      source.bytes != byte_count(dtype, view.shape())) {
    set_origin("an output");
    output = allocate(dtype, view.shape());
    ops::copy(*this, view, output);
  }
  const std::size_t port = add_port();
  plan_.buffers[output.buffer].location = Location::port;
  plan_.buffers[output.buffer].position = port;
  plan_.outputs.push_back({port, dtype, view.shape()});
}

Plan PlanBuilder::finish() {
  constexpr std::size_t never = std::numeric_limits<std::size_t>::max();
  std::vector<Lifetime> lifetimes(plan_.buffers.size(), {0, never, 0});
  for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
    if (plan_.steps[step].procedure) plan_.is_host_driven = true;
    for (const auto& [id, writes] : plan_.steps[step].uses) {
      const Plan::Buffer& buffer = plan_.buffers[id];
      if (buffer.location == Location::arena)
        lifetimes[id] = {buffer.bytes, std::min(lifetimes[id].first, step), step};
      if (buffer.location == Location::port) plan_.steps_of_port[buffer.position].push_back(step);
    }
  }
  Placement placement =
      place_buffers(lifetimes, target_.prefers().reuse_pause, target_.max_allocation_bytes);
  for (std::size_t id = 0; id < lifetimes.size(); ++id) {
    if (plan_.buffers[id].location == Location::arena)
      plan_.buffers[id].position = placement.offsets[id];
  }
  plan_.arena_ends = std::move(placement.ends);
  queue_.wait();  // Other queues will read the constants.
  return std::move(plan_);
}

Resident PlanBuilder::compute(const View& result) {
  Plan::Buffer& buffer = plan_.buffers[result.buffer];
  if (buffer.location == Location::arena)
    buffer = {.location = Location::resident, .memory = device_.allocate(buffer.bytes)};
  Resident kept{buffer.memory, result.dtype, result.layout};

  const Plan plan = finish();
  if (!plan.steps.empty()) plan.run_once(device_, queue_);
  return kept;
}

}  // namespace syclone::runtime
