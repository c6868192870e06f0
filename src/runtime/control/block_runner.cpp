#include "runtime/control/block_runner.hpp"

#include <algorithm>
#include <mutex>

#include "core/error.hpp"
#include "core/interrupt.hpp"
#include "runtime/control/containers.hpp"
#include "runtime/control/loop.hpp"

namespace syclone::runtime::control {
namespace {

/// How many regions may begin at one instruction. Each holds plans and packed weights of its own.
constexpr std::size_t max_variants = 8;

RunValues read_slots(const RunValues& frame, const std::vector<ir::Slot>& slots) {
  RunValues values;
  values.reserve(slots.size());
  for (const ir::Slot slot : slots)
    values.push_back(slot == ir::omitted ? RunValue() : frame[slot]);
  return values;
}

bool needs_host(const ir::Instruction& instruction, const RunValues& frame) {
  const auto* action = instruction.as<ir::Apply>();
  if (action == nullptr || !action->needs_host) return false;
  std::vector<DType> types;
  for (const RunValue& operand : read_slots(frame, instruction.inputs)) {
    if (const auto* computed = std::get_if<Computed>(&operand))
      types.push_back(computed->tensor.dtype());
    if (const auto* fixed = std::get_if<FixedPtr>(&operand))
      types.push_back((*fixed)->node().type.dtype);
  }
  return action->needs_host(types);
}

/// The function sees texts, and the rest of the run their codes.
RunValues call_host(const ir::HostFunction& function, const RunValues& operands,
                    StringPool& strings, const Placement& placement) {
  std::vector<Tensor> tensors;
  for (const RunValue& operand : operands) {
    const auto* map = std::get_if<SharedSequence>(&operand);
    for (const Tensor& tensor :
         map != nullptr ? map->items() : std::span(&tensor_in(operand, placement), 1))
      tensors.push_back(strings.decode(on_host(tensor)));
  }
  RunValues results;
  for (const Tensor& result : function(tensors))
    results.emplace_back(Computed{strings.encode(result)});
  return results;
}

}  // namespace

struct BlockRunner::Variant {
  Variant(Site& site, const RunValues& frame, const Placement& placement, int depth)
      : region(site, frame, placement) {
    if (region.callee()) callee = std::make_unique<BlockRunner>(region.callee(), placement, depth);
  }

  Region region;
  std::unique_ptr<BlockRunner> callee;
};

BlockRunner::BlockRunner(std::shared_ptr<const ir::Block> block, const Placement& placement,
                         int depth)
    : block_(std::move(block)),
      placement_(placement),
      depth_(depth),
      last_readers_(block_->last_readers()) {
  ir::check_depth(depth);
  for (int index = 0; const ir::Instruction& instruction : block_->instructions) {
    Place& place = places_.emplace_back(Place{{*block_, last_readers_, index++}});
    const auto add_body = [&](const std::shared_ptr<const ir::Block>& body) {
      place.bodies.push_back(std::make_unique<BlockRunner>(body, placement, depth + 1));
    };
    if (const auto* loop = instruction.as<ir::Loop>()) add_body(loop->body);
    if (const auto* branch = instruction.as<ir::If>()) {
      add_body(branch->then);
      add_body(branch->otherwise);
    }
  }
  for (ir::Slot slot = 0; const int reader : last_readers_) {
    if (0 <= reader && reader < std::ssize(places_)) places_[reader].dying.push_back(slot);
    ++slot;
  }
}

BlockRunner::~BlockRunner() = default;

RunValues BlockRunner::run(RunValues arguments, StringPool& strings) {
  RunValues frame(block_->slots);
  arguments.resize(block_->inputs.size());
  for (auto argument = arguments.begin(); const ir::Slot slot : block_->inputs) {
    if (last_readers_[slot] >= 0) frame[slot] = std::move(*argument);
    ++argument;
  }
  arguments.clear();
  for (int index = 0; index < std::ssize(places_); poll_interrupt())
    index = step(index, frame, strings);
  return read_slots(frame, block_->outputs);
}

int BlockRunner::step(int index, RunValues& frame, StringPool& strings) {
  const ir::Instruction& instruction = block_->instructions[index];
  Place& place = places_[index];
  const auto release_until = [&](int end) {
    for (int done = index; done < end; ++done) {
      for (const ir::Slot slot : places_[done].dying) frame[slot] = {};
    }
    return end;
  };

  std::shared_ptr<Variant> variant;
  if (instruction.as<ir::Loop>() == nullptr && instruction.as<ir::Container>() == nullptr &&
      !needs_host(instruction, frame)) {
    Bindings bindings;
    std::tie(variant, bindings) = variant_for(place, frame);
    if (variant->region.end() > index) {
      variant->region.run(frame, bindings);
      return release_until(variant->region.end());
    }
  }
  // The frame lets go first, so that a sequence's last reader has it to itself.
  RunValues operands = read_slots(frame, instruction.inputs);
  release_until(index + 1);
  blaming(instruction.origin, [&] {
    RunValues results = run_on_host(place, variant.get(), std::move(operands), strings);
    require(results.size() >= instruction.outputs.size(), "it gives ", results.size(),
            " outputs: expected ", instruction.outputs.size());
    for (auto result = results.begin(); const ir::Slot slot : instruction.outputs) {
      if (slot != ir::omitted && last_readers_[slot] >= 0) frame[slot] = std::move(*result);
      ++result;
    }
  });
  return index + 1;
}

std::pair<std::shared_ptr<BlockRunner::Variant>, Bindings> BlockRunner::variant_for(
    Place& place, const RunValues& frame) {
  const std::scoped_lock lock(mutex_);
  auto& variants = place.variants;
  for (auto variant = variants.begin(); variant != variants.end(); ++variant) {
    if (std::optional<Bindings> bindings = (*variant)->region.match(frame)) {
      std::rotate(variants.begin(), variant, variant + 1);
      return {variants.front(), *std::move(bindings)};
    }
  }
  const auto made = std::make_shared<Variant>(place.site, frame, placement_, depth_ + 1);
  std::erase_if(variants, [&](const auto& old) { return made->region.supersedes(old->region); });
  if (variants.size() == max_variants) variants.pop_back();
  variants.insert(variants.begin(), made);
  return {made, made->region.match(frame).value()};
}

RunValues BlockRunner::run_on_host(Place& place, const Variant* variant, RunValues operands,
                                   StringPool& strings) {
  const ir::Instruction& instruction = block_->instructions[place.site.first];
  if (const auto* action = instruction.as<ir::Apply>())
    return call_host(action->on_host, operands, strings, placement_);
  if (const auto* container = instruction.as<ir::Container>()) {
    RunValues results;
    results.push_back(run_container(*container, std::move(operands), placement_));
    return results;
  }
  if (const auto* loop = instruction.as<ir::Loop>()) {
    const auto run_body = [&](RunValues inputs) {
      return place.bodies[0]->run(std::move(inputs), strings);
    };
    return run_loop(*loop, std::move(operands), run_body, placement_);
  }
  if (instruction.as<ir::Invoke>() != nullptr)
    return variant->callee->run(std::move(operands), strings);

  const bool holds = read_number(operands.front(), placement_) != 0;
  operands.erase(operands.begin());
  RunValues results = place.bodies[holds ? 0 : 1]->run(std::move(operands), strings);
  for (RunValue& result : results) result = as_varying(std::move(result), placement_);
  return results;
}

}  // namespace syclone::runtime::control
