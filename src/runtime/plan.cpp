#include "runtime/plan.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "ops/map.hpp"
#include "runtime/arena.hpp"

namespace syclone::runtime {
namespace {

using Home = Plan::Buffer::Home;

class AddressBinder final : public ir::Binder {
 public:
  AddressBinder(const Plan& plan, const Addresses& addresses)
      : plan_(plan), addresses_(addresses) {}

  std::int32_t* fault_flag() override { return addresses_.fault_flag; }
  std::uint64_t* draw_counter() override { return addresses_.draw_counter; }

 private:
  std::byte* address(const ir::View& view, bool /*written*/) override {
    const Plan::Buffer& buffer = plan_.buffers[view.buffer];
    if (buffer.home == Home::arena) return addresses_.arena + buffer.position;
    return static_cast<std::byte*>(buffer.home == Home::port ? addresses_.ports[buffer.position]
                                                             : buffer.memory.get());
  }

  const Plan& plan_;
  const Addresses& addresses_;
};

/// Notes which buffers a launch asks for. The launch itself is of no use.
class Probe final : public ir::Binder {
 public:
  std::int32_t* fault_flag() override { return nullptr; }
  std::uint64_t* draw_counter() override { return nullptr; }

  std::vector<ir::BufferId> touched;
  std::vector<bool> writes;
  double bytes = 0;

 private:
  std::byte* address(const ir::View& view, bool written) override {
    touched.push_back(view.buffer);
    writes.push_back(written);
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

std::vector<std::string> Plan::kernel_names() const {
  Probe probe;
  std::vector<std::string> names;
  for (const Step& step : steps) names.push_back(step.make(probe).name());
  return names;
}

Precedence Plan::find_order() const {
  Precedence order(steps.size());
  struct Use {
    std::size_t step, begin, end;
    bool written;
  };
  std::vector<Use> uses;
  const bool chain = getenv("DAG") == nullptr;
  std::vector<std::vector<bool>> anc(steps.size(), std::vector<bool>(chain ? 0 : steps.size()));
  for (std::size_t step = 0; step < steps.size(); ++step) {
    if (chain) {
      if (step > 0) order[step] = {step - 1};
      continue;
    }
    Probe probe;
    steps[step].make(probe);
    std::vector<Use> mine;
    for (std::size_t i = 0; i < probe.touched.size(); ++i) {
      const Buffer& b = buffers[probe.touched[i]];
      if (b.home == Home::arena)
        mine.push_back({step, b.position, b.position + b.bytes, probe.writes[i]});
      if (b.home == Home::port)
        mine.push_back(
            {step, arena_bytes + b.position, arena_bytes + b.position + 1, probe.writes[i]});
    }
    for (auto u = uses.rbegin(); u != uses.rend(); ++u)
      for (const Use& m : mine) {
        if (anc[step][u->step] || !(m.written || u->written) || m.end <= u->begin ||
            u->end <= m.begin)
          continue;
        order[step].push_back(u->step);
        anc[step][u->step] = true;
        for (std::size_t k = 0; k < u->step; ++k)
          if (anc[u->step][k]) anc[step][k] = true;
      }
    uses.insert(uses.end(), mine.begin(), mine.end());
  }
  return order;
}

KernelRecord Plan::describe(std::size_t step) const {
  const auto& [make, work, index] = steps[step];
  const Origin& origin = origins[index];
  const auto methods = origin.methods ? origin.methods() : std::vector<std::string>();
  Probe probe;
  return {.kernel = make(probe).name(),
          .origin = origin.name,
          .operations = work.operations,
          .bytes = work.bytes != 0 ? work.bytes : probe.bytes,
          .problem = origin.problem,
          .methods = methods,
          .method = methods.empty() ? "" : methods[origin.method]};
}

void PlanBuilder::set_origin(const std::string& name) {
  if (!plan_.steps.empty() && plan_.steps.back().origin + 1 == plan_.origins.size())
    plan_.origins.emplace_back();
  plan_.origins.back() = {name};
}

std::size_t PlanBuilder::choose_by_name(std::string problem, ir::MethodNames methods) {
  Plan::Origin& origin = plan_.origins.back();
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

ir::View PlanBuilder::add_buffer(Plan::Buffer buffer, DType dtype, const Layout& layout) {
  plan_.buffers.push_back(std::move(buffer));
  return {static_cast<ir::BufferId>(plan_.buffers.size() - 1), dtype, layout};
}

std::size_t PlanBuilder::add_port() {
  plan_.steps_of_port.emplace_back();
  return plan_.steps_of_port.size() - 1;
}

ir::View PlanBuilder::allocate(DType dtype, const Extents& shape) {
  return add_buffer({.bytes = byte_count(dtype, shape)}, dtype, Layout::dense(shape));
}

ir::View PlanBuilder::constant(const Tensor& tensor) {
  std::shared_ptr<void> memory;
  if (device_.is_host() && misalignment(tensor.data()) == 0) {
    memory = {std::make_shared<Tensor>(tensor), tensor.data()};
  } else {
    memory = device_.allocate(tensor.bytes());
    queue_.copy(memory.get(), tensor.data(), tensor.bytes());
  }
  return resident({memory, tensor.dtype(), Layout::dense(tensor.shape())});
}

ir::View PlanBuilder::resident(const Resident& value) {
  return add_buffer({.home = Home::resident, .memory = value.memory}, value.dtype, value.layout);
}

std::int32_t PlanBuilder::fault(const std::string& message) {
  const std::string& origin = plan_.origins.back().name;
  plan_.faults.push_back(origin.empty() ? message : concat(origin, ": ", message));
  return static_cast<std::int32_t>(plan_.faults.size());
}

ir::View PlanBuilder::add_input(DType dtype, const Layout& layout) {
  return add_buffer({.home = Home::port, .position = add_port()}, dtype, layout);
}

void PlanBuilder::add_output(const ir::View& view, DType dtype) {
  // If the result is a whole buffer of the arena, its kernel can write to the caller's memory.
  ir::View output = view;
  const Plan::Buffer& source = plan_.buffers[view.buffer];
  if (source.home != Home::arena || view.dtype != dtype || !view.layout.is_dense() ||
      source.bytes != byte_count(dtype, view.shape())) {
    set_origin("an output");
    output = allocate(dtype, view.shape());
    ops::copy(*this, view, output);
  }
  const std::size_t port = add_port();
  plan_.buffers[output.buffer] = {.home = Home::port, .position = port};
  plan_.outputs.push_back({port, dtype, view.shape()});
}

Plan PlanBuilder::finish() {
  constexpr std::size_t never = std::numeric_limits<std::size_t>::max();
  std::vector<Lifetime> lifetimes(plan_.buffers.size(), {0, never, 0});
  Probe probe;
  for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
    probe.touched.clear();
    plan_.steps[step].make(probe);
    for (const ir::BufferId id : probe.touched) {
      const Plan::Buffer& buffer = plan_.buffers[id];
      if (buffer.home == Home::arena)
        lifetimes[id] = {buffer.bytes, std::min(lifetimes[id].first, step), step};
      if (buffer.home == Home::port) plan_.steps_of_port[buffer.position].push_back(step);
    }
  }
  const Placement placement = place_buffers(lifetimes);
  for (std::size_t id = 0; id < lifetimes.size(); ++id) {
    if (plan_.buffers[id].home == Home::arena) plan_.buffers[id].position = placement.offsets[id];
  }
  plan_.arena_bytes = placement.bytes;
  queue_.wait();  // Other queues will read the constants.
  return std::move(plan_);
}

Resident PlanBuilder::compute(const ir::View& result) {
  Plan::Buffer& buffer = plan_.buffers[result.buffer];
  if (buffer.home == Home::arena)
    buffer = {.home = Home::resident, .memory = device_.allocate(buffer.bytes)};
  Resident kept{buffer.memory, result.dtype, result.layout};

  const Plan plan = finish();
  if (plan.steps.empty()) return kept;
  const auto arena = device_.allocate(plan.arena_bytes);
  const auto flag = plan.faults.empty() ? nullptr : device_.allocate_shared(sizeof(std::int32_t));
  const Addresses addresses{static_cast<std::byte*>(arena.get()),
                            static_cast<std::int32_t*>(flag.get())};
  if (flag) *addresses.fault_flag = 0;
  queue_.submit(plan.bind(addresses));
  queue_.wait();
  if (flag && *addresses.fault_flag != 0) fail(plan.faults.at(*addresses.fault_flag - 1));
  return kept;
}

}  // namespace syclone::runtime
