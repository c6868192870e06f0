#include "passes/capacity.hpp"

#include <algorithm>

#include "ops/attention/attention.hpp"
#include "ops/attention/cached.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/retype.hpp"
#include "ops/movement/padding.hpp"
#include "passes/storage.hpp"

namespace syclone::passes {
namespace {

using ir::Dim;
using ir::Dims;
using ir::NodeId;
using ir::Value;
using ops::CachedAttention;

/// The length of the vector of actual sizes is only known once all ops have asked for theirs.
constexpr std::int64_t max_actual_sizes = 256;

/// Whether attention reads each node as keys or values, perhaps through views.
std::vector<bool> find_attended(const ir::Graph& graph) {
  std::vector<bool> is_attended(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (node.as<ops::Attention>() != nullptr)
      is_attended[node.inputs[1]] = is_attended[node.inputs[2]] = true;
    if (is_attended[id] && node.op->only_moves()) is_attended[node.inputs[0]] = true;
    if (node.as<ir::Item>() != nullptr)
      is_attended[id] = graph[node.inputs[0]].as<CachedAttention>() != nullptr;
  }
  return is_attended;
}

/// Carries a graph over, node by node. It throws `Undecided` where it cannot.
class Padder final : private ir::Padding {
 public:
  Padder(const ir::Graph& old, const std::vector<CachePort>& caches, const Ties& ties,
         const ir::SymbolValues& symbols)
      : old_(old), caches_(caches), ties_(ties), sample_(symbols), images_(old.size()) {
    std::set<std::string> given;
    for (std::size_t input = 0; input < old.inputs().size(); ++input) {
      if (cache_at(input) != nullptr) continue;
      for (const Dim& extent : shape_of_input(input)) given.insert(to_string(extent));
    }
    for (const CachePort& cache : caches) {
      const std::string name = to_string(shape_of_input(cache.input)[cache.axis]);
      replacements_[name] = Dim::symbol(past_symbol);
      sample_[past_symbol] = symbols.at(name);
    }
    // An axis that only the caches name, such as the size of a head, is that of what they get.
    for (const CachePort& cache : caches) {
      for (std::size_t axis = 0; const Dim& extent : shape_of_input(cache.input)) {
        const Dim& fresh = cache.fresh[axis++];
        if (!extent.is_constant() && !given.contains(to_string(extent)) &&
            !replacements_.contains(to_string(extent)))
          replacements_[to_string(extent)] = translate(fresh);
      }
    }
    result_.growth = translate(caches.front().fresh[caches.front().axis]);
    expect(result_.growth.is_evaluable() && !varies(result_.growth));
    for (const std::string& name : ties.symbols) replacements_[name] = total();
  }

  PaddedGraph run(const Target& target, Precision precision) && {
    add_inputs(target, precision);
    const std::vector<int> uses = old_.use_counts();
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (uses[id] == 0 || images_[id]) continue;
      graph().set_origin(old_[id].origin);
      images_[id] = carry(id);
    }
    for (const ir::Port& output : old_.outputs())
      graph().add_output(output.info, as_data(images_[output.node]));
    check_and_note_extents();
    return std::move(result_);
  }

 private:
  static void expect(bool holds) {
    if (!holds) throw Undecided("an op has no rule for padded operands");
  }

  static void add_once(Dims& list, const Dim& dim) {
    if (std::ranges::count(list, dim) == 0) list.push_back(dim);
  }

  ir::Graph& graph() { return result_.graph; }
  [[nodiscard]] Dim total() const { return Dim::symbol(past_symbol) + result_.growth; }
  [[nodiscard]] const Dims& shape_of_input(std::size_t input) const {
    return old_[old_.inputs()[input].node].type.shape;
  }

  [[nodiscard]] const CachePort* cache_at(std::size_t input) const {
    const auto found = std::ranges::find(caches_, input, &CachePort::input);
    return found == caches_.end() ? nullptr : &*found;
  }

  [[nodiscard]] Value as_it_is() const override { return unpadded_; }
  [[nodiscard]] bool varies(const Dim& size) const override { return size.mentions(past_symbol); }

  [[nodiscard]] bool any_varies(const Dims& sizes) const {
    return std::ranges::any_of(sizes, [&](const Dim& size) { return varies(size); });
  }

  Dim lesser_within_limit(const Dim& a, const Dim& b) {
    const Dim& size = a.is_constant() ? b : a;
    const Dim& limit = a.is_constant() ? a : b;
    Dim least = min(a, b);
    if (least == a || least == b || !limit.is_constant() || !varies(size) || !size.is_evaluable() ||
        size.evaluate(sample_) > limit.value())
      return least;
    add_once(result_.limits, limit - size);
    return size;
  }

  Dim within_limits(const Dim& size) override { return translate(size); }

  /// A size of the old graph in the new one's symbols. It leaves one of the new graph's as it is.
  Dim translate(const Dim& size) {
    return size.substitute(
        [&](const std::string& name) {
          const auto found = replacements_.find(name);
          return found != replacements_.end() ? found->second
                 : name == past_symbol        ? Dim::symbol(name)
                                              : Dim::positive_symbol(name);
        },
        [&](const Dim& a, const Dim& b) { return lesser_within_limit(a, b); });
  }

  Dims translate(Dims sizes) {
    for (Dim& size : sizes) size = translate(size);
    return sizes;
  }

  Value actual(const Dims& sizes) override {
    expect(std::ranges::all_of(sizes, &Dim::is_evaluable));
    Dims& all = result_.sizes;
    auto found = std::ranges::search(all, sizes).begin();
    if (found == all.end()) found = all.insert(all.end(), sizes.begin(), sizes.end());
    expect(std::ssize(all) <= max_actual_sizes);
    const std::int64_t first = found - all.begin();
    Value& known = actual_[{first, sizes.size()}];
    return known ? known : known = ops::narrow(sizes_, 0, first, first + std::ssize(sizes));
  }

  void assume_equal(const Dim& a, const Dim& b) override {
    if (a == b || (!varies(a) && !varies(b))) return;
    expect((a - b).is_evaluable());
    add_once(result_.differences, a - b);
  }

  Value add_sizes(ir::Type type) {
    type.elements = translate(type.elements.value());
    if (all_constant(*type.elements)) return graph().constant(ir::tensor_of(type));
    return graph().add(std::make_shared<ir::Sizes>(type));
  }

  /// Sizes that vary have their bounds in shapes, and their actual values as data.
  Value as_data(Value x) {
    const ir::Type& type = x.type();
    if (!type.elements || !any_varies(*type.elements)) return x;
    return ops::cast(ops::reshape(actual(*type.elements), graph().sizes(type.shape)), type.dtype);
  }

  void add_inputs(const Target& target, Precision precision) {
    const std::vector<bool> is_attended = find_attended(old_);
    for (std::size_t input = 0; const ir::Port& port : old_.inputs()) {
      Dims shape = result_.input_shapes.emplace_back(translate(shape_of_input(input)));
      expect(std::ranges::all_of(shape, &Dim::is_evaluable));
      const DType dtype = old_[port.node].type.dtype;
      TensorInfo info{port.info.name, dtype, {}};
      const CachePort* cache = cache_at(input);
      if (cache != nullptr) {
        shape[cache->axis] = total();
        if (is_attended[old_.outputs()[cache->output].node])
          info.dtype = cache_type(dtype, target, precision);
      }
      Value& image = images_[port.node] = graph().add_input(info, shape);
      if (cache != nullptr) {
        buffers_[port.node] = image;
        image = ops::retype(
            ops::narrow(image, cache->axis, 0, graph().sizes({Dim::symbol(past_symbol)})), dtype);
      } else if (ties_.inputs.contains(input)) {
        image = add_sizes({dtype, shape, Dims{total()}});
      }
      ++input;
    }
    sizes_ = graph().add_input({"sizes", DType::int64, {}}, {max_actual_sizes});
    graph().add_input({past_symbol, DType::float32, {}}, {Dim::symbol(past_symbol), 0});
  }

  /// Null unless the node adds to a cache.
  Value append_in_place(NodeId id, const ir::Values& operands) {
    const ir::Node& node = old_[id];
    if (const auto* op = node.as<CachedAttention>()) {
      using enum CachedAttention::Operand;
      if (!op->has(past_key) || !buffers_.contains(node.inputs[past_key]) ||
          !buffers_.contains(node.inputs[past_value]))
        return {};
      CachedAttention::Given given = op->operands_in(operands);
      expect(given[total].type().integers() == Dims{this->total()} &&
             given[key].shape()[2] == result_.growth);
      for (std::size_t index = 0; index < given.size(); ++index) {
        if (!given[index] || index == total || index == past_key || index == past_value) continue;
        const Dims& shape = given[index].shape();
        expect(!any_varies({shape.begin(), shape.end() - (index == bias ? 1 : 0)}));
        given[index] = as_data(given[index]);
      }
      for (const auto past : {past_key, past_value}) given[past] = take_buffer(node.inputs[past]);
      CachedAttention in_place = *op;
      in_place.cache = CachedAttention::Cache::in_place;
      return in_place.of(given);
    }
    const auto is_its_output = [&](const CachePort& cache) {
      return old_.outputs()[cache.output].node == id;
    };
    const auto axis = node.op->joined_axis();
    if (!axis || std::ranges::none_of(caches_, is_its_output)) return {};
    const Value fresh = operands.size() == 2
                            ? operands[1]
                            : ops::join({operands.begin() + 1, operands.end()}, *axis);
    const Value buffer = take_buffer(node.inputs[0]);
    Dims wanted = buffer.shape();
    wanted[*axis] = result_.growth;
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      expect(fresh.shape()[index].is_evaluable() && !varies(fresh.shape()[index]));
      add_once(result_.differences, fresh.shape()[index] - wanted[index]);
    }
    return ops::append(buffer, as_data(fresh), actual({Dim::symbol(past_symbol)}), *axis);
  }

  /// Only one node may write to a cache.
  Value take_buffer(NodeId input) {
    const Value buffer = std::exchange(buffers_.at(input), Value());
    expect(static_cast<bool>(buffer));
    return buffer;
  }

  Value carry(NodeId id) {
    const ir::Node& node = old_[id];
    if (node.as<ir::Sizes>() != nullptr) return add_sizes(node.type);
    ir::Values operands;
    for (const NodeId input : node.inputs) operands.push_back(images_[input]);
    if (const Value cache = append_in_place(id, operands)) return cache;

    unpadded_ = graph().add(node.op, operands);
    if (unpadded_.as<ir::Sizes>() != nullptr) return add_sizes(unpadded_.type());
    if (unpadded_.as<ir::Leaf>() != nullptr || node.as<ir::Item>() != nullptr) return unpadded_;
    bool is_padded = false;
    const ir::Values given = operands;
    for (std::size_t index = 0; Value& operand : operands) {
      const ir::Role role = node.op->role(index++);
      if (role == ir::Role::data) operand = as_data(operand);
      is_padded = is_padded || any_varies(role == ir::Role::integers ? operand.type().integers()
                                                                     : operand.shape());
    }
    if (operands != given) unpadded_ = graph().add(node.op, operands);
    if (!is_padded) return unpadded_;

    const Value result = node.op->padded(*this);
    expect(static_cast<bool>(result));
    // A size that is not known may vary, unless it is an operand's.
    for (const Dim& extent : result.shape()) {
      const auto has_it = [&](Value operand) {
        return std::ranges::count(operand.shape(), extent) != 0;
      };
      expect(extent.is_evaluable() || std::ranges::any_of(operands, has_it));
    }
    return result;
  }

  void check_and_note_extents() {
    const std::vector<int> uses = graph().use_counts();
    for (NodeId id = 0; id < graph().size(); ++id) {
      const ir::Node& node = graph()[id];
      if (uses[id] == 0) continue;
      for (std::size_t index = 0; const NodeId input : node.inputs)
        expect(node.op->role(index++) != ir::Role::integers ||
               graph()[input].stage != ir::Stage::run);
      for (const Dim& extent : node.type.shape) {
        if (!varies(extent)) continue;
        expect(extent.is_evaluable());
        add_once(result_.extents, extent);
      }
    }
    result_.sizes.resize(max_actual_sizes);
  }

  const ir::Graph& old_;
  const std::vector<CachePort>& caches_;
  const Ties& ties_;
  ir::SymbolValues sample_;
  std::map<std::string, Dim> replacements_;
  PaddedGraph result_;
  ir::Values images_;
  std::map<NodeId, Value> buffers_;
  Value sizes_;
  std::map<std::pair<std::int64_t, std::size_t>, Value> actual_;
  Value unpadded_;
};

}  // namespace

std::vector<CachePort> find_caches(const ir::Graph& graph, const std::vector<Feedback>& links) {
  const auto is_linked = [&](NodeId attention, std::size_t item) {
    return std::ranges::any_of(links, [&](const Feedback& link) {
      const ir::Node& output = graph[graph.outputs()[link.output].node];
      return output.as<ir::Item>() != nullptr && output.as<ir::Item>()->index == item &&
             output.inputs[0] == attention &&
             graph[attention].inputs[CachedAttention::past_key + item - 1] ==
                 graph.inputs()[link.input].node;
    });
  };
  std::vector<CachePort> caches;
  for (const Feedback& link : links) {
    const NodeId input = graph.inputs()[link.input].node;
    const ir::Node& output = graph[graph.outputs()[link.output].node];
    std::optional<CachePort> cache;
    if (const auto axis = output.op->joined_axis();
        axis && output.inputs.size() > 1 && output.inputs[0] == input) {
      cache = {link, *axis, graph[output.inputs[1]].type.shape};
      cache->fresh[*axis] = output.type.shape[*axis] - graph[input].type.shape[*axis];
    } else if (const auto* item = output.as<ir::Item>(); item != nullptr && item->index > 0) {
      const ir::Node& node = graph[output.inputs[0]];
      const auto* op = node.as<CachedAttention>();
      if (op != nullptr && op->has(CachedAttention::past_key) && is_linked(output.inputs[0], 1) &&
          is_linked(output.inputs[0], 2) &&
          node.inputs[CachedAttention::past_key + item->index - 1] == input)
        cache = {link, 2, graph[node.inputs[item->index]].type.shape,
                 op->cache == CachedAttention::Cache::sliding};
    }
    if (cache && !graph[input].type.shape[cache->axis].is_constant()) caches.push_back(*cache);
  }
  return caches;
}

DType cache_type(DType dtype, const Target& target, Precision precision) {
  if (!ops::computes_in_float(dtype)) return dtype;
  switch (target.prefers().half_storage) {
    case HalfStorage::widened: return DType::float32;
    case HalfStorage::preferred: return Storage(target, precision).factor_type(dtype);
    default: return dtype;
  }
}

std::optional<PaddedGraph> pad_to_capacity(const ir::Graph& graph,
                                           const std::vector<CachePort>& caches, const Ties& ties,
                                           const ir::SymbolValues& symbols, const Target& target,
                                           Precision precision) {
  try {
    return Padder(graph, caches, ties, symbols).run(target, precision);
  } catch (const Error&) {
    return std::nullopt;  // If the model is at fault, a run without padding says how.
  }
}

}  // namespace syclone::passes
