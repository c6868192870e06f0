#include "runtime/control/guards.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"

namespace syclone::runtime::control {
namespace {

/// For dense host tensors of one type and shape.
bool have_same_bytes(const Tensor& a, const Tensor& b) {
  return a.size() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

bool can_be_symbol(std::int64_t size) { return 0 <= size && size <= max_elements; }

bool bind_sizes(const Pattern& pattern, const Shape& sizes, Bindings& bindings) {
  return std::ranges::equal(pattern, sizes, [&](const SizePattern& wanted, std::int64_t size) {
    if (!wanted.is_symbol) return wanted.number == size;
    std::int64_t& bound = bindings[wanted.number];
    if (bound < 0) bound = size;
    return bound == size && can_be_symbol(size);
  });
}

bool is_as_general(const Pattern& ours, const Pattern& theirs) {
  return std::ranges::equal(ours, theirs, [](const SizePattern& a, const SizePattern& b) {
    return a.is_symbol || a == b;
  });
}

Pattern exactly(const Shape& sizes) {
  Pattern pattern;
  for (const std::int64_t size : sizes) pattern.push_back({size});
  return pattern;
}

ir::Dims dims_of(const Pattern& pattern) {
  ir::Dims dims;
  for (const auto& [number, is_symbol] : pattern)
    dims.push_back(is_symbol ? ir::Dim::symbol(symbol_name(number)) : number);
  return dims;
}

/// The elements of a short list of integers that is a constant or follows from shapes.
std::optional<Shape> sizes_in(const RunValue& given, const Placement& placement) {
  const auto* computed = std::get_if<Computed>(&given);
  if (computed != nullptr ? computed->source != Computed::Source::sizes
                          : !std::get<FixedPtr>(given)->is_literal())
    return std::nullopt;
  const Tensor& tensor = tensor_in(given, placement);
  if (tensor.dtype() == DType::int64)
    return Shape(tensor.data<std::int64_t>(), tensor.data<std::int64_t>() + tensor.size());
  if (tensor.dtype() == DType::int32)
    return Shape(tensor.data<std::int32_t>(), tensor.data<std::int32_t>() + tensor.size());
  return std::nullopt;
}

/// Whether a fixed value must be computed to give what `pin` asks for.
bool hides_pinned(const ir::Type& type, Pin pin) {
  if (pin == Pin::nothing) return false;
  if (!ir::all_constant(type.shape)) return true;
  return pin == Pin::value && !is_float(type.dtype) &&
         ir::product(type.shape).value() <= ir::max_tracked_elements;
}

}  // namespace

std::string symbol_name(std::int64_t number) { return concat("size", number); }

bool Guard::admits(const RunValue& given, Bindings& bindings, const Placement& placement) const {
  const auto* given_fixed = std::get_if<FixedPtr>(&given);
  switch (kind) {
    case Kind::absent: return is_absent(given);
    case Kind::sequence: return std::holds_alternative<SharedSequence>(given);
    case Kind::fixed: return given_fixed != nullptr && *given_fixed == fixed.lock();
    case Kind::tensor: break;
  }
  // A weight does better in a region of its own, which packs it.
  if (given_fixed != nullptr ? !is_pinned && !(*given_fixed)->is_literal()
                             : !std::holds_alternative<Computed>(given))
    return false;
  const Tensor& tensor = tensor_in(given, placement);
  if (tensor.dtype() != dtype || !bind_sizes(shape, tensor.shape(), bindings)) return false;
  if (value) return have_same_bytes(*value, on_host(tensor));
  if (!elements) return true;
  const std::optional<Shape> sizes = sizes_in(given, placement);
  return sizes && bind_sizes(*elements, *sizes, bindings);
}

bool Guard::generalises(const Guard& other) const {
  if (slot != other.slot || kind != other.kind || fixed.lock() != other.fixed.lock() ||
      dtype != other.dtype || !is_as_general(shape, other.shape))
    return false;
  if (value) return other.value && have_same_bytes(*value, *other.value);
  return !elements || (other.elements && is_as_general(*elements, *other.elements));
}

ir::Traced Importer::import(ir::Slot slot, const RunValue& given, Pin pin) {
  Guard& guard = guards.emplace_back(Guard{slot, Guard::Kind::absent});
  if (is_absent(given)) return {};
  if (std::holds_alternative<SharedSequence>(given)) {
    guard.kind = Guard::Kind::sequence;
    return ir::Values();
  }
  if (const auto* fixed = std::get_if<FixedPtr>(&given);
      fixed != nullptr && !(*fixed)->is_literal() && !hides_pinned((*fixed)->node().type, pin)) {
    guard.kind = Guard::Kind::fixed;
    guard.fixed = *fixed;
    return (*fixed)->copy_into(graph_, copies_);
  }
  guard.kind = Guard::Kind::tensor;
  guard.is_pinned = pin != Pin::nothing;
  return import_tensor(given, pin, guard);
}

ir::Value Importer::import_tensor(const RunValue& given, Pin pin, Guard& guard) {
  const Tensor& tensor = tensor_in(given, placement_);
  const auto* computed = std::get_if<Computed>(&given);
  const ir::Type* hint =
      heeds_expected_ && computed != nullptr ? computed->expected.get() : nullptr;
  guard.dtype = tensor.dtype();
  guard.shape = exactly(tensor.shape());

  const std::optional<Shape> sizes = sizes_in(given, placement_);
  const bool is_literal = computed == nullptr && std::get<FixedPtr>(given)->is_literal();
  if ((pin == Pin::value && is_small(tensor) && !is_float(tensor.dtype())) ||
      (is_literal && !sizes)) {
    guard.value = copy_to(tensor, DeviceId{});  // The caller may change its own.
    return graph_.constant(*guard.value);
  }
  if (sizes) {
    const Pattern elements =
        generalise({guard.slot, true, sizes->size()}, *sizes,
                   hint != nullptr && hint->elements ? &*hint->elements : nullptr);
    if (Bindings bindings(symbols_.size(), -1); bind_sizes(elements, *sizes, bindings)) {
      guard.elements = elements;
      const ir::Type type{tensor.dtype(), ir::to_dims(tensor.shape()), dims_of(elements)};
      return ir::all_constant(*type.elements) ? graph_.constant(tensor_of(type))
                                              : graph_.add(std::make_shared<ir::Sizes>(type));
    }
  }
  const Pattern shape = generalise({guard.slot, false, tensor.shape().size()}, tensor.shape(),
                                   hint != nullptr ? &hint->shape : nullptr);
  if (pin == Pin::nothing) guard.shape = shape;
  inputs_.push_back(guard.slot);
  return graph_.add_input({"", tensor.dtype(), {}}, dims_of(guard.shape));
}

Pattern Importer::generalise(const HistoryKey& key, const Shape& sizes, const ir::Dims* expected) {
  const auto earlier = history_.find(key);
  Pattern pattern = earlier == history_.end() ? exactly(sizes) : earlier->second;
  const bool has_expected = expected != nullptr && expected->size() == sizes.size();
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const bool is_open = has_expected && !(*expected)[axis].is_constant();
    // An empty axis, such as that of a new cache, is about to grow.
    const bool is_empty_axis = heeds_expected_ && !key.of_elements && sizes[axis] == 0;
    if (!is_open && !is_empty_axis && pattern[axis] == SizePattern{sizes[axis]}) continue;
    const auto [symbol, is_new] = symbols_.try_emplace(
        {pattern[axis], is_open ? to_string((*expected)[axis]) : "", sizes[axis]},
        std::ssize(symbols_));
    if (is_new)
      meanings_[symbol_name(symbol->second)] = is_open ? (*expected)[axis] : ir::Dim::unknown();
    pattern[axis] = {symbol->second, true};
  }
  return seen[key] = pattern;
}

std::shared_ptr<const ir::Type> Importer::expected(ir::Type type) const {
  const auto restate = [&](ir::Dims& sizes) {
    for (ir::Dim& size : sizes)
      size = size.substitute([&](const std::string& name) { return meanings_.at(name); });
  };
  restate(type.shape);
  if (type.elements) restate(*type.elements);
  return std::make_shared<const ir::Type>(std::move(type));
}

}  // namespace syclone::runtime::control
