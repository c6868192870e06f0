#include "runtime/state/steppers.hpp"

#include <algorithm>

#include "core/scalar.hpp"

namespace syclone::runtime {
namespace {

/// Each has its own copy of the weights that it has used.
constexpr std::size_t max_variants = 4;
/// Sizes can be equal by chance in one run, and a limit can be passed in a later one.
constexpr int max_attempts = 4;

Flags read_flags(const StepInputs& inputs) {
  Flags flags;
  for (std::size_t input = 0; input < inputs.tensors.size(); ++input) {
    const Tensor& tensor = inputs.tensors[input];
    if (tensor.dtype() == DType::boolean && tensor.size() == 1)
      flags[input] = *copy_to(tensor, DeviceId{}).data<std::uint8_t>() != 0;
  }
  return flags;
}

passes::Ties find_ties(const ir::Graph& graph, const std::vector<passes::CachePort>& caches,
                       const StepInputs& inputs) {
  const std::vector<ir::Dims> shapes = input_shapes_of(graph);
  const ir::SymbolValues symbols = bind_symbols(shapes, inputs);
  const passes::CachePort& first = caches.front();
  const ir::Dim grown = shapes[first.input][first.axis] + first.fresh[first.axis];
  passes::Ties ties;
  if (!grown.is_evaluable()) return ties;
  const std::int64_t total = grown.evaluate(symbols);
  for (const auto& [name, size] : symbols) {
    const auto has_it = [&](const ir::Dims& dims) {
      return std::ranges::any_of(dims, [&](const ir::Dim& dim) { return dim.mentions(name); });
    };
    const auto is_of_cache = [&](const passes::CachePort& cache) {
      return has_it(shapes[cache.input]) || has_it(cache.fresh);
    };
    if (size == total && std::ranges::none_of(caches, is_of_cache)) ties.symbols.insert(name);
  }
  // Only an input that decides a shape is tied, and not a token that happens to have that number.
  std::vector<bool> decides(graph.size());
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    for (std::size_t index = 0; const ir::NodeId input : node.inputs) {
      const ir::Role role = node.op->role(index++);
      if (role == ir::Role::integers || (decides[id] && role == ir::Role::data))
        decides[input] = true;
    }
  }
  for (std::size_t input = 0; input < shapes.size(); ++input) {
    const Tensor& tensor = inputs.tensors[input];
    if (decides[graph.inputs()[input].node] &&
        ir::is_trackable(graph[graph.inputs()[input].node].type) && tensor.size() == 1 &&
        tensor.device() == DeviceId{} &&
        Source{tensor.data(), tensor.dtype()}.load<std::int64_t>(0) == total)
      ties.inputs.insert(input);
  }
  return ties;
}

}  // namespace

Steppers::Variant& Steppers::variant_for(const std::vector<passes::Feedback>& links,
                                         const StepInputs& inputs) {
  Flags flags = model_->graph ? Flags() : read_flags(inputs);
  const auto found = std::ranges::find_if(variants_, [&](const Variant& variant) {
    return variant.links == links && variant.flags == flags &&
           (!variant.specialized || variant.specialized->holds_for(inputs));
  });
  if (found != variants_.end()) return *found;

  Variant variant{links, std::move(flags)};
  try {
    const ir::Graph& graph =
        variant.specialized.emplace(specialize(*model_, variant.flags, inputs)).graph;
    variant.caches = passes::find_caches(graph, links);
    for (const passes::Feedback& link : links) {
      if (is_stand_in(graph, link.output)) variant.stand_ins.insert(link.output);
    }
  } catch (const Undecided&) {
    variant.specialized.reset();
  }
  if (variants_.size() == max_variants) variants_.pop_back();
  return variants_.emplace_front(std::move(variant));
}

std::shared_ptr<Stepper> Steppers::with_weights(std::shared_ptr<Stepper> stepper) const {
  for (const auto& [name, value] : replaced_) {
    if (stepper) stepper->engine().set_weight(name, value);
  }
  return stepper;
}

Steppers::Found Steppers::find(const std::vector<passes::Feedback>& links,
                               const StepInputs& inputs) {
  const std::scoped_lock lock(mutex_);
  Variant& variant = variant_for(links, inputs);
  if (!variant.specialized) return {};
  const ir::Graph& graph = variant.specialized->graph;
  if (variant.padded && variant.padded->fits(inputs)) return {variant.padded, variant.stand_ins};
  if (!variant.caches.empty() && variant.attempts < max_attempts) {
    ++variant.attempts;
    if (auto made = Stepper::padded(graph, variant.caches, find_ties(graph, variant.caches, inputs),
                                    inputs, device_, settings_))
      return {variant.padded = with_weights(std::move(made)), variant.stand_ins};
  }
  if (variant.stand_ins.empty()) return {};
  if (!variant.plain) variant.plain = with_weights(Stepper::plain(graph, device_, settings_));
  return {variant.plain, variant.stand_ins};
}

void Steppers::set_weight(const std::string& name, const ir::StoredTensor& value) {
  const std::scoped_lock lock(mutex_);
  replaced_.insert_or_assign(name, value);
  for (const Variant& variant : variants_) {
    for (const auto& stepper : {variant.padded, variant.plain}) {
      if (stepper) stepper->engine().set_weight(name, value);
    }
  }
}

}  // namespace syclone::runtime
