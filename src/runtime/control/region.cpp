#include "runtime/control/region.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "ops/sparse/sparse_operators.hpp"
#include "ops/trace.hpp"
#include "runtime/exec/engine.hpp"

namespace syclone::runtime::control {
namespace {

/// A region that builds in a value, such as a branch's condition, is compiled for each value that
/// it meets, and each copy packs its own weights. So it takes in what follows that instruction only
/// if that has at most so many bytes of weights.
constexpr std::size_t max_repeated_weight_bytes = 16 << 20;

/// A site that has been compiled this often evidently meets ever new sizes or values.
constexpr int max_compiled_with_followers = 8;

/// Spaces the contexts of a site's regions, so that a new region draws new random numbers.
constexpr std::uint32_t serials_per_region = 1 << 12;

std::size_t weight_bytes(const ir::Graph& graph, ir::NodeId first) {
  std::size_t bytes = 0;
  for (ir::NodeId id = first; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.is_fixed() && node.inputs.empty())
      bytes += byte_count(node.type.dtype, ir::to_extents(node.type.shape));
  }
  return bytes;
}

void note_symbols(const ir::Dims& sizes, std::set<std::string>& names) {
  for (const ir::Dim& size : sizes) {
    std::ignore = size.substitute(
        [&](const std::string& name) { return ir::Dim::symbol(*names.insert(name).first); });
  }
}

Tensor evaluate_sizes(ir::Type type, const Bindings& bindings) {
  ir::SymbolValues symbols;
  for (std::int64_t number = 0; const std::int64_t size : bindings)
    symbols[symbol_name(number++)] = size;
  for (ir::Dim& element : type.elements.value()) element = element.evaluate(symbols);
  return ir::tensor_of(type);
}

}  // namespace

/// One try at tracing a region. `pin` is for the operands of its first instruction, and for a
/// branch only its condition.
class Region::Attempt {
 public:
  Attempt(Site& site, const RunValues& frame, const Placement& placement, Pin pin,
          bool heeds_expected)
      : site_(site),
        frame_(frame),
        placement_(placement),
        pin_(pin),
        importer_(*graph_, site.history, heeds_expected, placement),
        end_(site.first) {}

  /// Some ops need a size to be fixed. If that stops a first try, a second one builds in the sizes
  /// that are expected to vary but have not yet done so. Gives the one that gets further.
  static std::unique_ptr<Attempt> furthest(Site& site, const RunValues& frame,
                                           const Placement& placement, Pin pin) {
    auto general = std::make_unique<Attempt>(site, frame, placement, pin, true);
    general->trace();
    if (!general->may_need_sizes_) return general;
    auto special = std::make_unique<Attempt>(site, frame, placement, pin, false);
    special->trace();
    return special->end_ > general->end_ ? std::move(special) : std::move(general);
  }

  [[nodiscard]] bool is_empty() const { return end_ == site_.first; }
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }

  /// Compiles what was traced.
  void finish(Region& region) {
    for (int index = site_.first; index < end_; ++index) {
      for (const ir::Slot slot : site_.block.instructions[index].outputs) {
        if (slot != ir::omitted && site_.last_readers[slot] >= end_)
          region.results_.push_back(export_slot(slot));
      }
    }
    if (!graph_->outputs().empty()) {
      region.engine_ =
          std::make_unique<Engine>(connect(region), placement_.device, placement_.settings,
                                   serials_per_region * site_.compiled);
    }
    hand_over(region, guard_count_);
  }

  /// Leaves the first instruction, a branch, to the host whenever its condition is the same.
  void defer_branch(Region& region) { hand_over(region, 1); }

  /// Leaves the first instruction, a call, to the host.
  void defer_call(Region& region) {
    const ir::Instruction& call = site_.block.instructions[site_.first];
    const std::vector<ir::Traced> operands = operands_of(call);
    region.callee_ =
        blaming(call.origin, [&] { return call.as<ir::Invoke>()->body_for(operands); });
    hand_over(region, importer_.guards.size());
  }

 private:
  void trace() {
    ops::Tracer tracer(*graph_);
    if (!trace_next(tracer)) return;
    const std::size_t own_guards = guard_count_;
    const bool is_branch = site_.block.instructions[site_.first].as<ir::If>() != nullptr;
    if (pin_ != Pin::nothing && !is_branch && site_.compiled >= max_compiled_with_followers) return;
    std::size_t bytes = 0;
    for (ir::NodeId mark = graph_->size(); trace_next(tracer); mark = graph_->size()) {
      bytes += weight_bytes(*graph_, mark);
      if (pin_ == Pin::nothing || bytes <= max_repeated_weight_bytes) continue;
      end_ = is_branch ? site_.first : site_.first + 1;
      guard_count_ = own_guards;
      return;
    }
  }

  /// False at the end of the block, or if the instruction needs what only a run can tell.
  bool trace_next(ops::Tracer& tracer) {
    if (end_ == std::ssize(site_.block.instructions)) return false;
    const ir::Instruction& instruction = site_.block.instructions[end_];
    if (instruction.as<ir::Loop>() != nullptr) return false;
    std::vector<ir::Traced> results = operands_of(instruction);
    // The host handles the sequences that come from outside, whatever their length.
    if (std::ranges::any_of(instruction.inputs, [&](ir::Slot slot) {
          return slot != ir::omitted && std::holds_alternative<SharedSequence>(frame_[slot]);
        })) {
      obstacle_ = "expected a tensor, but got a sequence";
      return false;
    }
    try {
      graph_->set_origin(instruction.origin);
      results = tracer.trace(instruction, std::move(results));
    } catch (const Undecided& undecided) {
      obstacle_ = undecided.what();
      may_need_sizes_ = importer_.symbol_count() > 0;
      return false;
    }
    for (auto result = results.begin(); const ir::Slot slot : instruction.outputs)
      slots_[slot] = std::move(*result++);
    guard_count_ = importer_.guards.size();
    ++end_;
    return true;
  }

  std::vector<ir::Traced> operands_of(const ir::Instruction& instruction) {
    std::vector<ir::Traced> operands;
    for (const ir::Slot slot : instruction.inputs) {
      const bool is_pinned =
          is_empty() && (operands.empty() || instruction.as<ir::If>() == nullptr);
      if (slot != ir::omitted && !slots_.contains(slot))
        slots_[slot] = importer_.import(slot, frame_[slot], is_pinned ? pin_ : Pin::nothing);
      operands.push_back(slot == ir::omitted ? ir::Traced() : slots_.at(slot));
    }
    return operands;
  }

  Result export_slot(ir::Slot slot) {
    using Kind = Result::Kind;
    const ir::Traced& traced = slots_.at(slot);
    if (std::holds_alternative<std::monostate>(traced)) return {slot, Kind::ready};
    if (const auto* items = std::get_if<ir::Values>(&traced)) {
      for (const ir::Value item : *items) graph_->add_output({}, item);
      return {.slot = slot, .kind = Kind::sequence, .number = static_cast<int>(items->size())};
    }
    const ir::Value value = std::get<ir::Value>(traced);
    if (const auto* input = value.as<ir::Input>())
      return {.slot = slot, .kind = Kind::alias, .number = importer_.slot_of(*input)};
    if (value.node().is_fixed()) {
      const auto fixed = std::make_shared<const Fixed>(graph_, value.id());
      // If it stayed fixed, later regions would be compiled for each pinned value too. A sparse
      // matrix must stay, as only its node has the pattern.
      const bool stays_fixed = pin_ == Pin::nothing || fixed->is_literal() || ops::as_sparse(value);
      return {slot, Kind::ready, stays_fixed ? fixed : as_varying(fixed, placement_)};
    }
    const bool is_sizes = value.as<ir::Sizes>() != nullptr;
    if (!is_sizes) graph_->add_output({}, value);
    return {.slot = slot,
            .kind = is_sizes ? Kind::sizes : Kind::output,
            .type = value.type(),
            .expected = importer_.expected(value.type())};
  }

  /// The graph with only the inputs that its outputs need, and with one for each symbol that those
  /// leave open. Notes them in `region`.
  ir::Graph connect(Region& region) const {
    const ir::Graph& traced = *graph_;
    const std::vector<int> uses = traced.use_counts();
    ir::Graph graph;
    ir::Values inputs;
    std::set<std::string> bound;
    for (const ir::Port& input : traced.inputs()) {
      const ir::Node& node = traced[input.node];
      inputs.push_back(uses[input.node] > 0 ? graph.add_input(input.info, node.type.shape)
                                            : ir::Value());
      if (!inputs.back()) continue;
      region.inputs_.push_back(importer_.slot_of(*node.as<ir::Input>()));
      note_symbols(node.type.shape, bound);
    }
    std::set<std::string> needed;
    for (ir::NodeId id = 0; id < traced.size(); ++id) {
      if (uses[id] > 0 && traced[id].as<ir::Sizes>() != nullptr)
        note_symbols(traced[id].type.elements.value(), needed);
    }
    for (std::int64_t number = 0; std::cmp_less(number, importer_.symbol_count()); ++number) {
      const std::string name = symbol_name(number);
      if (!needed.contains(name) || bound.contains(name)) continue;
      graph.add_input({name, DType::float32, {}}, {ir::Dim::symbol(name), 0});
      region.loose_symbols_.push_back(number);
    }
    for (const ir::Value output : splice(traced, graph, inputs)) graph.add_output({}, output);
    return graph;
  }

  void hand_over(Region& region, std::size_t guard_count) {
    region.end_ = end_;
    region.symbol_count_ = importer_.symbol_count();
    region.guards_ = std::move(importer_.guards);
    region.guards_.resize(guard_count);
    for (const auto& [key, pattern] : importer_.seen) site_.history[key] = pattern;
    ++site_.compiled;
  }

  Site& site_;
  const RunValues& frame_;
  const Placement& placement_;
  Pin pin_;
  std::shared_ptr<ir::Graph> graph_ = std::make_shared<ir::Graph>();
  Importer importer_;
  std::unordered_map<ir::Slot, ir::Traced> slots_;
  int end_;
  std::size_t guard_count_ = 0;  ///< The later guards are of instructions that it did not take.
  std::string obstacle_;
  bool may_need_sizes_ = false;
};

Region::Region(Site& site, const RunValues& frame, const Placement& placement)
    : placement_(placement), end_(site.first) {
  const ir::Instruction& first = site.block.instructions[site.first];
  const bool is_branch = first.as<ir::If>() != nullptr;
  auto attempt = Attempt::furthest(site, frame, placement, is_branch ? Pin::value : Pin::nothing);
  for (const Pin pin : {Pin::shape, Pin::value}) {
    if (attempt->is_empty() && first.as<ir::Apply>() != nullptr)
      attempt = Attempt::furthest(site, frame, placement, pin);
  }
  if (!attempt->is_empty()) {
    attempt->finish(*this);
  } else if (is_branch) {
    attempt->defer_branch(*this);
  } else if (first.as<ir::Invoke>() != nullptr) {
    attempt->defer_call(*this);
  } else {
    blaming(first.origin, [&] { fail(attempt->obstacle()); });
  }
}

Region::~Region() = default;

std::optional<Bindings> Region::match(const RunValues& frame) const {
  Bindings bindings(symbol_count_, -1);
  for (const Guard& guard : guards_) {
    if (!guard.admits(frame[guard.slot], bindings, placement_)) return std::nullopt;
  }
  return bindings;
}

bool Region::supersedes(const Region& other) const {
  return std::ranges::any_of(other.guards_, &Guard::is_stale) ||
         std::ranges::equal(guards_, other.guards_, &Guard::generalises);
}

void Region::run(RunValues& frame, const Bindings& bindings) const {
  std::vector<Tensor> tensors;
  if (engine_) {
    for (const ir::Slot slot : inputs_) tensors.push_back(tensor_in(frame[slot], placement_));
    for (const std::int64_t symbol : loose_symbols_)
      tensors.push_back(Tensor::empty(DType::float32, {bindings[symbol], 0}));
    tensors = engine_->run(tensors);
  }
  for (auto next = std::make_move_iterator(tensors.begin()); const Result& result : results_) {
    RunValue& value = frame[result.slot];
    switch (result.kind) {
      case Result::Kind::ready: value = result.value; break;
      case Result::Kind::alias: value = frame[result.number]; break;
      case Result::Kind::sizes:
        value = Computed{evaluate_sizes(result.type, bindings), result.expected,
                         Computed::Source::sizes};
        break;
      case Result::Kind::output:
        value = Computed{*next++, result.expected, Computed::Source::device};
        break;
      case Result::Kind::sequence:
        value = SharedSequence({next, next + result.number});
        next += result.number;
        break;
    }
  }
}

}  // namespace syclone::runtime::control
