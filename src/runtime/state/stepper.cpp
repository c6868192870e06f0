#include "runtime/state/stepper.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "core/scalar.hpp"
#include "device/registry.hpp"
#include "runtime/exec/transfer.hpp"

namespace syclone::runtime {
namespace {

using passes::CachePort;
using passes::past_symbol;

Shape evaluate(const ir::Dims& dims, const ir::SymbolValues& symbols) {
  Shape shape;
  shape.reserve(dims.size());
  for (const ir::Dim& dim : dims) shape.push_back(dim.evaluate(symbols));
  return shape;
}

std::vector<std::size_t> outputs_of(const std::vector<CachePort>& caches) {
  std::vector<std::size_t> outputs;
  for (const CachePort& cache : caches) outputs.push_back(cache.output);
  return outputs;
}

bool is_padded_shape(const ir::Dims& shape) {
  return std::ranges::any_of(shape,
                             [](const ir::Dim& extent) { return extent.mentions(past_symbol); });
}

}  // namespace

Tensor Cache::view() const {
  Shape shape = buffer.shape();
  shape[axis] = length;
  return corner_of(buffer, shape);
}

Tensor Cache::value() const {
  const Tensor held = view();
  Tensor dense(open_device(buffer.device()).allocate(byte_count(dtype, held.shape())), dtype,
               held.shape(), buffer.device());
  copy_into(held, dense);
  return dense;
}

Shape StepInputs::shape(std::size_t input) const {
  const auto found = caches.find(input);
  if (found == caches.end()) return tensors[input].shape();
  Shape shape = found->second.buffer.shape();
  shape[found->second.axis] = found->second.length;
  return shape;
}

ir::SymbolValues bind_symbols(const std::vector<ir::Dims>& shapes, const StepInputs& inputs) {
  ir::SymbolValues symbols;
  for (std::size_t input = 0; input < shapes.size(); ++input) {
    const Shape shape = inputs.shape(input);
    for (std::size_t axis = 0; axis < std::min(shape.size(), shapes[input].size()); ++axis) {
      if (!shapes[input][axis].is_symbol()) continue;
      // An empty cache says nothing of an axis that others have too.
      std::int64_t& size = symbols[to_string(shapes[input][axis])];
      size = std::max(size, shape[axis]);
    }
  }
  return symbols;
}

std::vector<ir::Dims> input_shapes_of(const ir::Graph& graph) {
  std::vector<ir::Dims> shapes;
  for (const ir::Port& input : graph.inputs()) shapes.push_back(graph[input.node].type.shape);
  return shapes;
}

Stepper::Stepper(passes::PaddedGraph padded, std::vector<CachePort> caches, passes::Ties ties,
                 Device& device, const Settings& settings)
    : padded_(std::move(padded)),
      caches_(std::move(caches)),
      ties_(std::move(ties)),
      device_(device),
      engine_(padded_.graph, device, settings, 0, outputs_of(caches_)) {}

std::shared_ptr<Stepper> Stepper::padded(const ir::Graph& graph,
                                         const std::vector<CachePort>& caches,
                                         const passes::Ties& ties, const StepInputs& sample,
                                         Device& device, const Settings& settings) {
  if (caches.empty()) return nullptr;
  auto padded =
      passes::pad_to_capacity(graph, caches, ties, bind_symbols(input_shapes_of(graph), sample),
                              device.target(settings.threads), settings.precision);
  if (!padded) return nullptr;
  std::shared_ptr<Stepper> stepper(new Stepper(*std::move(padded), caches, ties, device, settings));
  return stepper->fits(sample) ? stepper : nullptr;
}

std::shared_ptr<Stepper> Stepper::plain(const ir::Graph& graph, Device& device,
                                        const Settings& settings) {
  return std::shared_ptr<Stepper>(
      new Stepper({graph, input_shapes_of(graph)}, {}, {}, device, settings));
}

bool Stepper::keeps(const passes::Feedback& link) const {
  return std::ranges::any_of(caches_, [&](const passes::Feedback& cache) { return cache == link; });
}

const ir::Type& Stepper::input_type(std::size_t input) const {
  return padded_.graph[padded_.graph.inputs()[input].node].type;
}

std::int64_t Stepper::choose_capacity(const StepInputs& inputs,
                                      const ir::SymbolValues& actual) const {
  constexpr std::int64_t first_capacity = 128;
  const std::int64_t needed = actual.at(past_symbol) + padded_.growth.evaluate(actual);
  if (const auto own = inputs.caches.find(caches_.front().input); own != inputs.caches.end()) {
    const std::int64_t capacity = own->second.buffer.shape()[own->second.axis];
    if (needed <= capacity) return capacity;
  }
  std::int64_t slice = 1;
  for (const CachePort& cache : caches_) {
    Shape shape = evaluate(padded_.input_shapes[cache.input], actual);
    shape[cache.axis] = 1;
    slice = std::max(slice, element_count(shape));
  }
  const std::int64_t wanted = std::max({needed, inputs.least_capacity, first_capacity});
  return std::max(
      needed, std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(wanted), max_elements / slice));
}

Stepper::Sizes Stepper::measure(const StepInputs& inputs) const {
  Sizes sizes{bind_symbols(padded_.input_shapes, inputs), {}};
  sizes.padded = sizes.actual;
  sizes.padded[past_symbol] =
      choose_capacity(inputs, sizes.actual) - padded_.growth.evaluate(sizes.actual);
  return sizes;
}

bool Stepper::fits(const StepInputs& inputs) const {
  if (!is_padded()) return true;
  const auto [actual, padded] = measure(inputs);
  const auto is_positive = [](const auto& symbol) {
    return symbol.second > 0 || symbol.first == past_symbol;
  };
  if (!std::ranges::all_of(actual, is_positive)) return false;
  const std::int64_t past = actual.at(past_symbol);
  for (std::size_t input = 0; input < inputs.tensors.size(); ++input) {
    const auto cache = std::ranges::find(caches_, input, &CachePort::input);
    if (cache != caches_.end() && past == 0) continue;
    // A sliding cache that was fed may have dropped positions.
    if (cache != caches_.end() && cache->slides && !inputs.caches.contains(input)) return false;
    if (inputs.shape(input) != evaluate(padded_.input_shapes[input], actual)) return false;
  }
  const auto holds_total = [&](std::size_t input) {
    const Tensor& given = inputs.tensors[input];
    return given.device() == DeviceId{} && Source{given.data(), given.dtype()}.load<std::int64_t>(
                                               0) == past + padded_.growth.evaluate(actual);
  };
  using std::ranges::all_of;
  return all_of(ties_.inputs, holds_total) &&
         all_of(padded_.limits, [&](const ir::Dim& dim) { return dim.evaluate(actual) >= 0; }) &&
         all_of(padded_.differences,
                [&](const ir::Dim& dim) {
                  return dim.evaluate(actual) == 0 && dim.evaluate(padded) == 0;
                }) &&
         all_of(padded_.extents,
                [&](const ir::Dim& dim) { return dim.evaluate(actual) <= dim.evaluate(padded); });
}

std::vector<Tensor> Stepper::pad(StepInputs& inputs, const Sizes& sizes,
                                 std::optional<Stream> stream) const {
  const DeviceId id = device_.info().id;
  const auto await_stream = [&] {
    if (stream) device_.order_streams(*stream, std::nullopt);
  };
  std::vector<Tensor> tensors = inputs.tensors;
  for (std::size_t input = 0; input < tensors.size(); ++input) {
    const ir::Type& type = input_type(input);
    const auto own = inputs.caches.find(input);
    const auto port = std::ranges::find(caches_, input, &CachePort::input);
    Tensor& tensor = tensors[input];
    if (port == caches_.end() && own != inputs.caches.end()) tensor = own->second.value();
    if (!is_padded_shape(type.shape)) continue;
    const Shape shape = evaluate(type.shape, sizes.padded);
    if (port == caches_.end()) {
      if (tensor.device() != DeviceId{}) await_stream();
      const Tensor whole = Tensor::empty(type.dtype, shape);
      copy_into(tensor, corner_of(whole, tensor.shape()));
      tensor = whole;
      continue;
    }
    if (own == inputs.caches.end() || own->second.buffer.shape() != shape ||
        own->second.buffer.dtype() != type.dtype || own->second.buffer.device() != id) {
      const Cache cache{engine_.allocate({.dtype = type.dtype, .shape = shape}), port->axis,
                        sizes.actual.at(past_symbol),
                        padded_.graph[padded_.graph.outputs()[port->output].node].type.dtype};
      await_stream();
      if (cache.length > 0)
        copy_into(own == inputs.caches.end() ? tensor : own->second.view(), cache.view());
      inputs.caches.insert_or_assign(input, cache);
    }
    tensor = inputs.caches.at(input).buffer;
  }
  if (!is_padded()) return tensors;
  const Tensor& actual =
      tensors.emplace_back(Tensor::empty(DType::int64, {std::ssize(padded_.sizes)}));
  std::ranges::copy(evaluate(padded_.sizes, sizes.actual), actual.data<std::int64_t>());
  tensors.push_back(Tensor::empty(DType::float32, {sizes.padded.at(past_symbol), 0}));
  return tensors;
}

std::vector<Tensor> Stepper::run(StepInputs& inputs, const std::vector<std::size_t>& outputs,
                                 const Engine::Destination& destination, Ordering ordering) {
  const Sizes sizes = is_padded() ? measure(inputs) : Sizes{};
  const std::vector<Tensor> tensors = pad(inputs, sizes, ordering.stream);
  const auto type_of = [&](std::size_t index) -> const ir::Type& {
    return padded_.graph[padded_.graph.outputs()[outputs[index]].node].type;
  };
  const auto has_padding = [&](std::size_t index) { return is_padded_shape(type_of(index).shape); };
  const auto cache_of = [&](std::size_t index) {
    return std::ranges::find(caches_, outputs[index], &CachePort::output);
  };

  // A padded output is cut to size after the run, and a cache is taken from where it lies.
  std::vector<std::size_t> computed;
  std::vector<std::size_t> positions;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (cache_of(index) != caches_.end()) continue;
    computed.push_back(index);
    positions.push_back(outputs[index]);
  }
  if (std::ranges::any_of(std::views::iota(std::size_t{0}, outputs.size()), has_padding) ||
      (is_padded() && outputs.empty())) {
    if (ordering.stream) device_.order_streams(*ordering.stream, std::nullopt);
    ordering = {};
  }
  const std::vector<Tensor> found = engine_.run(
      tensors, positions,
      [&](std::size_t index, const Plan::Output& output) {
        return has_padding(computed[index]) ? engine_.allocate(output)
                                            : destination(computed[index], output);
      },
      ordering);
  for (const CachePort& port : caches_) {
    Cache& cache = inputs.caches.at(port.input);
    cache.length += padded_.growth.evaluate(sizes.actual);
    cache.buffer.set_producer(found.empty() ? nullptr : found.front().producer());
  }

  std::vector<Tensor> results;
  for (auto next = found.begin(); results.size() < outputs.size();) {
    const std::size_t index = results.size();
    const auto port = cache_of(index);
    const Tensor whole = port != caches_.end() ? inputs.caches.at(port->input).buffer : *next++;
    if (!has_padding(index)) {
      results.push_back(whole);
      continue;
    }
    Shape shape = whole.shape();
    for (std::size_t axis = 0; const ir::Dim& extent : type_of(index).shape) {
      if (extent.mentions(past_symbol)) shape[axis] = extent.evaluate(sizes.actual);
      ++axis;
    }
    copy_into(
        corner_of(whole, shape),
        results.emplace_back(destination(index, {.dtype = type_of(index).dtype, .shape = shape})));
  }
  return results;
}

}  // namespace syclone::runtime
