#include "onnx/trace/stretch.hpp"

#include <algorithm>
#include <cstring>

namespace syclone::interchange {
namespace {

constexpr std::int64_t any_size = -1;

bool is_small(const Tensor& tensor) { return tensor.size() <= ir::max_tracked_elements; }

/// For host tensors of one type and shape. Large ones are weights, and known by their address.
bool is_same(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() || a.size() == 0 ||
         (is_small(a) && std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

bool fits(const Shape& pattern, const Shape& shape) {
  return std::ranges::equal(
      pattern, shape, [](auto wanted, auto size) { return wanted == any_size || wanted == size; });
}

/// How much of the first node's inputs is built in. Each step costs generality.
enum class Pin : std::uint8_t { nothing, shapes, values };

}  // namespace

const Frame::Slot& Frame::find(const std::string& name) const {
  for (const Frame* frame = this; frame != nullptr; frame = frame->outer) {
    if (const auto found = frame->slots.find(name); found != frame->slots.end())
      return found->second;
  }
  fail_undefined(name);
}

bool Guard::covers(const Guard& other) const {
  return name == other.name && kind == other.kind &&
         std::ranges::equal(
             elements, other.elements, [](const Element& ours, const Element& theirs) {
               return ours.dtype == theirs.dtype && fits(ours.shape, theirs.shape) &&
                      (!ours.value || (theirs.value && is_same(*ours.value, *theirs.value)));
             });
}

bool Guard::admits(const Frame::Slot& slot, ir::Executor& executor) const {
  return kind == slot.datum.index() &&
         std::ranges::equal(
             elements, tensors_in(slot.datum), [&](const Element& element, const Tensor& tensor) {
               if (element.dtype != tensor.dtype() || !fits(element.shape, tensor.shape()))
                 return false;
               if (!element.value) return true;
               return slot.is_fixed
                          ? is_same(*element.value, tensor)
                          : is_small(tensor) && is_same(*element.value, executor.read(tensor));
             });
}

/// One try at tracing a stretch.
class Stretch::Attempt {
 public:
  Attempt(const Source& source, Listing& listing, const Frame& frame, ir::Executor& executor,
          Pin pin)
      : listing_(listing),
        frame_(frame),
        executor_(executor),
        pin_(pin),
        tracer_(graph_, source),
        scope_{listing.opsets, listing.depth,
               [this](const std::string& name) { return import(name); }} {}

  /// Traces nodes from `first` on and before `limit`, and returns where that ended.
  int trace(int first, int limit) {
    for (int index = first; index < limit; ++index) {
      const onnx::NodeProto& node = listing_.graph.node(index);
      graph_.set_origin(origin_of(node));
      try {
        blaming(origin_of(node), [&] { tracer_.add_node(node, scope_); });
      } catch (const Undecided& undecided) {
        obstacle_ = undecided.what();
        return index;
      }
      is_first_ = false;
    }
    return limit;
  }

  /// Compiles what was traced into `stretch`.
  void finish(int first, Stretch& stretch) {
    for (int index = first; index < stretch.end_; ++index) {
      for (const std::string& name : listing_.graph.node(index).output()) {
        const auto reader = listing_.last_reader.find(name);
        if (!name.empty() && reader != listing_.last_reader.end() &&
            reader->second >= stretch.end_) {
          stretch.results_.push_back({name, export_value(scope_.find(name))});
        }
      }
    }
    stretch.guards_ = std::move(guards_);
    if (!graph_.outputs().empty()) stretch.compiled_ = executor_.compile(graph_);
  }

  /// Leaves the node, which cannot be traced, to be interpreted through its function's body.
  void defer(const onnx::NodeProto& node, Stretch& stretch) {
    stretch.body_ = blaming(origin_of(node), [&] { return tracer_.body_of(node, scope_); });
    if (!stretch.body_) fail(origin_of(node), ": ", obstacle_);
    stretch.guards_ = std::move(guards_);
  }

 private:
  Frame::Slot export_value(const Traced& traced) {
    if (const auto* value = std::get_if<ir::Value>(&traced)) {
      if (const auto* constant = value->as<ir::Constant>()) return {constant->tensor, true};
      graph_.add_output({}, *value);
      return {Tensor()};
    }
    if (traced.index() == 0) return {};
    const auto& items = std::get<std::vector<ir::Value>>(traced);
    for (const ir::Value item : items) graph_.add_output({}, item);
    return {Sequence(items.size())};
  }

  ir::Value import_tensor(const std::string& name, const Tensor& tensor, bool is_fixed,
                          Guard& guard) {
    Guard::Element& element =
        guard.elements.emplace_back(Guard::Element{tensor.dtype(), tensor.shape(), {}});
    if (is_fixed ||
        (is_first_ && pin_ == Pin::values && is_small(tensor) && !is_float(tensor.dtype()))) {
      element.value = is_fixed ? tensor : executor_.read(tensor);
      return graph_.constant(*element.value);
    }
    Shape& seen = listing_.seen.try_emplace(name, tensor.shape()).first->second;
    if (seen.size() != tensor.shape().size()) seen = tensor.shape();
    for (std::size_t axis = 0; axis < seen.size(); ++axis) {
      if (seen[axis] != tensor.shape()[axis]) seen[axis] = any_size;
    }
    if (!is_first_ || pin_ == Pin::nothing) element.shape = seen;
    ir::Dims shape;
    for (const std::int64_t size : element.shape) {
      shape.push_back(size == any_size ? ir::Dim::symbol(concat("size", symbol_count_++))
                                       : ir::Dim(size));
    }
    return graph_.add_input({name, tensor.dtype(), {}}, shape);
  }

  Traced import(const std::string& name) {
    if (const auto found = imported_.find(name); found != imported_.end()) return found->second;
    const Frame::Slot& slot = frame_.find(name);
    const bool is_sequence = std::holds_alternative<Sequence>(slot.datum);
    // The interpreter handles most uses of a sequence itself, whatever its length.
    if (is_sequence && !is_first_) throw Undecided("a sequence is not known");
    Guard& guard = guards_.emplace_back(Guard{name, slot.datum.index(), {}});
    std::vector<ir::Value> items;
    for (const Tensor& tensor : tensors_in(slot.datum))
      items.push_back(import_tensor(name, tensor, slot.is_fixed, guard));
    return imported_[name] = is_sequence     ? Traced(items)
                             : items.empty() ? Traced()
                                             : Traced(items.front());
  }

  Listing& listing_;
  const Frame& frame_;
  ir::Executor& executor_;
  Pin pin_;
  ir::Graph graph_;
  Tracer tracer_;
  Scope scope_;
  std::unordered_map<std::string, Traced> imported_;
  std::vector<Guard> guards_;
  std::string obstacle_;
  int symbol_count_ = 0;
  bool is_first_ = true;
};

Stretch::Stretch(const Source& source, Listing& listing, int first, const Frame& frame,
                 ir::Executor& executor) {
  for (const Pin pin : {Pin::nothing, Pin::shapes, Pin::values}) {
    std::optional<Attempt> attempt(std::in_place, source, listing, frame, executor, pin);
    end_ = attempt->trace(first, listing.graph.node_size());
    if (end_ == first) continue;
    if (end_ < listing.graph.node_size()) {
      // Tracing again leaves out what the node at the end had begun to read.
      attempt.emplace(source, listing, frame, executor, pin).trace(first, end_);
    }
    attempt->finish(first, *this);
    return;
  }
  end_ = first + 1;
  Attempt attempt(source, listing, frame, executor, Pin::nothing);
  attempt.trace(first, end_);
  attempt.defer(listing.graph.node(first), *this);
}

bool Stretch::admits(const Frame& frame, ir::Executor& executor) const {
  return std::ranges::all_of(
      guards_, [&](const Guard& guard) { return guard.admits(frame.find(guard.name), executor); });
}

bool Stretch::covers(const Stretch& other) const {
  return std::ranges::equal(guards_, other.guards_, &Guard::covers);
}

void Stretch::run(Frame& frame) const {
  std::vector<Tensor> tensors;
  for (const Guard& guard : guards_) {
    for (auto element = guard.elements.begin();
         const Tensor& tensor : tensors_in(frame.find(guard.name).datum)) {
      if (!(element++)->value) tensors.push_back(tensor);
    }
  }
  if (compiled_) tensors = compiled_(tensors);
  for (auto next = tensors.begin(); const Result& result : results_) {
    Frame::Slot& slot = frame.slots[result.name] = result.slot;
    if (slot.is_fixed) continue;
    for (Tensor& tensor : tensors_in(slot.datum)) tensor = std::move(*next++);
  }
}

}  // namespace syclone::interchange
