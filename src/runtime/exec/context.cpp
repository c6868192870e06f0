#include "runtime/exec/context.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "runtime/exec/overlap.hpp"
#include "runtime/plan/order.hpp"
#include "runtime/tuning/profiler.hpp"

namespace syclone::runtime {
namespace {

constexpr std::size_t max_bound_plans = 32;

/// What kernels and the host both touch.
struct Signals {
  std::int32_t fault;
  std::uint64_t draws;
};

}  // namespace

Context::Context(Device& device, int threads, std::uint32_t serial)
    : device_(device),
      id_(device.info().id),
      max_block_bytes_(device.capabilities(threads).max_allocation_bytes),
      queue_(device.make_queue(threads)),
      signals_(device.allocate_shared(sizeof(Signals))),
      ledger_(device) {
  auto* signals = new (signals_.get()) Signals{0, std::uint64_t{serial} << 40};
  addresses_.fault_flag = &signals->fault;
  addresses_.draw_counter = &signals->draws;
}

Context::~Context() {
  try {
    queue_->wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device runs nothing any more.
  }
}

bool Context::grow(Block& block, std::size_t bytes) {
  if (block.memory && block.bytes >= bytes) return false;
  queue_->wait();
  // Shapes that creep up, as in text generation, should not allocate on every run.
  bytes = std::max(bytes, std::min(block.bytes + block.bytes / 4, max_block_bytes_));
  block = {};
  block = {device_.allocate(bytes), bytes};
  return true;
}

void Context::reserve(const Plan& plan) {
  if (plan.counts_arrivals && !arrival_counters_) {
    arrival_counters_ = allocate_arrival_counters(device_, *queue_);
    addresses_.arrival_counters = static_cast<std::int32_t*>(arrival_counters_.get());
  }
  arena_.resize(std::max(arena_.size(), plan.arena_ends.size()));
  addresses_.arena.resize(arena_.size());
  for (std::size_t block = 0; block < plan.arena_ends.size(); ++block) {
    if (!grow(arena_[block], plan.block_bytes(block))) continue;
    bound_.clear();
    addresses_.arena[block] = static_cast<std::byte*>(arena_[block].memory.get());
  }
}

void* Context::staging(std::size_t port, std::size_t bytes) {
  if (staging_.size() <= port) staging_.resize(port + 1);
  grow(staging_[port], bytes);
  return staging_[port].memory.get();
}

void Context::rebind(BoundPlan& bound, const Plan& plan, std::size_t step) const {
  Launch& launch = bound.launches[step];
  const Launch old = std::exchange(launch, plan.bind(step, addresses_));
  if (launch.symbol() != old.symbol() || launch.grid().cluster_size != old.grid().cluster_size)
    bound.recording = nullptr;
  if (bound.recording) bound.recording->update(step, launch);
}

Context::BoundPlan& Context::bind(const std::shared_ptr<const Plan>& plan) {
  if (const auto found = std::ranges::find(bound_, plan, &BoundPlan::plan); found != bound_.end()) {
    bound_.splice(bound_.begin(), bound_, found);
    for (std::size_t port = 0; port < addresses_.ports.size(); ++port) {
      if (found->addresses.ports[port] == addresses_.ports[port]) continue;
      for (const std::size_t step : plan->steps_of_port[port]) rebind(*found, *plan, step);
    }
  } else {
    if (bound_.size() == max_bound_plans) {
      queue_->wait();
      bound_.pop_back();
    }
    bound_.push_front({plan, {}, plan->bind(addresses_)});
  }
  bound_.front().addresses = addresses_;
  return bound_.front();
}

void Context::enqueue(const std::shared_ptr<const Plan>& plan, std::span<const Tensor> inputs,
                      std::span<const Tensor> outputs) {
  reserve(*plan);
  std::vector<void*>& ports = addresses_.ports;
  ports.clear();
  for (const Tensor& input : inputs) {
    if (input.device() == id_) {
      ports.push_back(input.data<std::byte>() - misalignment(input.data()));
    } else if (plan->steps_of_port[ports.size()].empty() && !plan->is_host_driven) {
      ports.push_back(nullptr);
    } else {
      ports.push_back(staging(ports.size(), input.bytes()));
      queue_->copy(ports.back(), input.data(), input.bytes());
    }
  }
  const std::vector<bool> is_overlapped = find_overlapped(outputs, inputs, id_);
  for (const Tensor& output : outputs) {
    const std::size_t index = ports.size() - inputs.size();
    const bool in_place =
        output.device() == id_ && misalignment(output.data()) == 0 && !is_overlapped[index];
    ports.push_back(in_place ? output.data() : staging(ports.size(), output.bytes()));
  }

  // Recording costs more than one run saves, so it waits until the launches are used again.
  BoundPlan& bound = bind(plan);
  if (std::exchange(bound.has_run, true) && !bound.recording && !plan->is_host_driven)
    bound.recording = queue_->record(bound.launches, [&] { return find_order(*plan); });
  if (Profiler* profiler = Profiler::current()) {
    profiler->run(*queue_, *plan, bound.launches, addresses_);
  } else if (bound.recording) {
    bound.recording->replay();
  } else {
    plan->submit(*queue_, bound.launches, addresses_);
  }

  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const void* result = ports[inputs.size() + index];
    if (result != outputs[index].data())
      queue_->copy(outputs[index].data(), result, outputs[index].bytes());
  }
}

std::shared_ptr<QueuedRun> Context::run(const std::shared_ptr<const Plan>& plan,
                                        std::span<const Tensor> inputs,
                                        std::span<const Tensor> outputs, const Ordering& ordering) {
  const std::optional<Stream>& stream = ordering.stream;
  const bool stays_queued =
      (stream || (ordering.is_detached && device_.has_events())) &&
      std::ranges::all_of(outputs, [&](const Tensor& output) { return output.device() == id_; });
  std::shared_ptr<QueuedRun> queued;
  queue_->use_stream(stream);
  try {
    enqueue(plan, inputs, outputs);
    if (stays_queued)
      queued = ledger_.conclude(*queue_, addresses_.fault_flag, plan->faults, inputs, outputs);
  } catch (...) {
    queue_->use_stream(std::nullopt);
    throw;
  }
  queue_->use_stream(std::nullopt);
  if (queued) return queued;

  queue_->wait();
  await_producers(inputs, std::nullopt);
  if (const std::int32_t fault = std::exchange(*addresses_.fault_flag, 0); fault != 0)
    fail<InputError>(plan->faults.at(fault - 1));
  return nullptr;
}

}  // namespace syclone::runtime
