#include "generate/step.hpp"

#include <algorithm>
#include <map>

#include "ops/attention/cached.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/retype.hpp"
#include "ops/nn/sampling.hpp"
#include "passes/passes.hpp"

namespace syclone::generate {
namespace {

using ir::Dim;
using ir::Dims;
using ir::Value;
using ir::Values;

/// As `ir::splice`, for inputs whose sizes have other symbols. Attention gets `last` for the
/// position of each sequence's last token, which saves making a mask only to count its ones.
Values splice_decoder(const ir::Graph& decoder, ir::Graph& graph, const Values& inputs,
                      Value last) {
  std::map<std::string, Dim> sizes;
  Values images(decoder.size());
  for (auto input = inputs.begin(); const ir::Port& port : decoder.inputs()) {
    const Value image = images[port.node] = *input++;
    if (!image) continue;
    const Dims& shape = decoder[port.node].type.shape;
    require(shape.size() == image.shape().size(), "input '", port.info.name, "' has the shape ",
            shape, ": expected ", image.shape());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_symbol()) sizes.emplace(to_string(shape[axis]), image.shape()[axis]);
    }
  }
  const std::vector<int> uses = decoder.use_counts();
  for (ir::NodeId id = 0; id < decoder.size(); ++id) {
    const ir::Node& node = decoder[id];
    if (uses[id] == 0 || images[id]) continue;
    ir::OpPtr op = node.op;
    if (node.as<ir::Sizes>() != nullptr) {
      ir::Type type = node.type;
      for (Dim& size : type.elements.value())
        size = size.substitute([&](const std::string& name) { return sizes.at(name); });
      op = all_constant(*type.elements) ? ir::OpPtr(std::make_shared<ir::Constant>(tensor_of(type)))
                                        : std::make_shared<ir::Sizes>(type);
    }
    Values operands;
    for (const ir::NodeId input : node.inputs) operands.push_back(images[input]);
    if (node.as<ops::CachedAttention>() != nullptr && last)
      operands[ops::CachedAttention::last] = last;
    graph.set_origin(node.origin);
    images[id] = blaming(node.origin, [&] { return graph.add(op, operands); });
  }
  Values outputs;
  for (const ir::Port& port : decoder.outputs()) outputs.push_back(images[port.node]);
  return outputs;
}

/// The symbols that the decoder's shape arithmetic reads.
bool reads_symbol_of(const ir::Graph& decoder, const std::vector<int>& uses, const Dims& shape) {
  for (ir::NodeId id = 0; id < decoder.size(); ++id) {
    if (uses[id] == 0 || decoder[id].as<ir::Sizes>() == nullptr) continue;
    for (const Dim& size : decoder[id].type.elements.value()) {
      if (std::any_of(shape.begin() + 1, shape.end(), [&](const Dim& extent) {
            return extent.is_symbol() && size.mentions(to_string(extent));
          }))
        return true;
    }
  }
  return false;
}

}  // namespace

StepGraph::StepGraph(const ir::Graph& decoder, const Ports& ports, const Target& target,
                     Precision precision) {
  const auto type_of = [&](std::size_t input) -> const ir::Type& {
    return decoder[decoder.inputs()[input].node].type;
  };
  const Dims& declared =
      type_of(std::ranges::find(ports.roles, Role::ids) - ports.roles.begin()).shape;
  const Dims& scores = decoder[decoder.outputs()[ports.logits].node].type.shape;
  require(declared.size() == 2 &&
              std::ranges::all_of(declared,
                                  [](const Dim& size) { return size == 1 || !size.is_constant(); }),
          "'input_ids' has the shape ", declared,
          ": expected [batch, token], each of which is open or 1");
  require(scores.size() >= 2 && scores.size() <= 3 && scores.back().is_constant(),
          "'logits' has the shape ", scores, ": expected [batch, token, word]");
  vocabulary = scores.back().value();
  takes_batches = !declared[0].is_constant();
  // Exporters trace the branch with a cache on one token, so it may have no causal mask.
  takes_many_tokens = !declared[1].is_constant() && !ports.has(Role::use_cache);
  const Dim batch = takes_batches ? Dim::positive_symbol("batch size") : 1;
  const Dim tokens = takes_many_tokens ? Dim::positive_symbol("new tokens") : 1;
  const Dim past = Dim::symbol("cached tokens");

  const std::vector<passes::CachePort> caches = passes::find_caches(decoder, ports.links);
  require(!caches.empty(),
          "the model has no cache: none of its outputs 'present...' is its input 'past...' with "
          "more behind it");
  pads_behind = decoder[decoder.outputs()[caches.front().output].node].as<ir::Item>() != nullptr;

  const auto add_input = [&](const std::string& name, DType dtype, const Dims& shape) {
    return graph.add_input({name, dtype, {}}, shape);
  };
  const Value given_ids = add_input("ids", DType::int64, {batch, tokens});
  const Value first = ops::unsqueeze(add_input("leading", DType::int64, {batch}), {1});
  const Value missing = add_input("trailing", DType::int64, {batch});
  const ops::SamplingOperands sampling{
      .settings = add_input("settings", DType::uint8, {sizeof(SamplingSettings)}),
      .length = graph.sizes({past + tokens}),
      .marks = add_input("marks", DType::uint8, {batch, vocabulary}),
      .next = add_input("next", DType::int64, {batch, 1})};
  graph.set_origin("the decoder's masks and positions");
  const Value places = ops::iota(sampling.length);
  const Value own_places = ops::iota(graph.sizes({tokens})) + graph.sizes({past});

  const std::vector<int> uses = decoder.use_counts();
  Values inputs(decoder.inputs().size());
  std::vector<std::size_t> state_outputs;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const ir::Port& port = decoder.inputs()[input];
    const DType dtype = type_of(input).dtype;
    Dims shape = type_of(input).shape;
    Value& value = inputs[input];
    switch (ports.roles[input]) {
      case Role::ids: value = given_ids; break;
      case Role::mask:
        value = ops::both(ops::less_equal(first, places),
                          ops::less(places, ops::unsqueeze(sampling.length - missing, {1})));
        break;
      case Role::positions:
        value = ops::maximum(own_places - (pads_behind ? ops::unsqueeze(missing, {1}) : first),
                             ops::like(first, 0));
        break;
      case Role::cache_positions: value = own_places; break;
      case Role::token_types: value = ops::zeros_like(given_ids); break;
      case Role::logit_count: value = graph.scalar(1, dtype); break;
      case Role::use_cache:
        value = ops::raise_rank(graph.scalar(1, dtype), std::ssize(shape));
        break;
      case Role::state:
      case Role::context: {
        require(!shape.empty(), "input '", port.info.name, "' has no axis for the batch");
        if (uses[port.node] == 0 && ports.roles[input] == Role::context &&
            !reads_symbol_of(decoder, uses, shape))
          continue;
        if (!shape[0].is_constant()) shape[0] = batch;
        if (const auto cache = std::ranges::find(caches, input, &passes::CachePort::input);
            cache != caches.end())
          shape[cache->axis] = past;
        const auto link = std::ranges::find(ports.links, input, &passes::Feedback::input);
        const bool is_fixed =
            link != ports.links.end() && runtime::is_stand_in(decoder, link->output);
        if (link != ports.links.end() && !is_fixed) {
          links.push_back({logits + 1 + state_outputs.size(), graph.inputs().size()});
          state_outputs.push_back(link->output);
        }
        sources.push_back(input);
        value = ops::retype(
            add_input(port.info.name,
                      is_fixed ? passes::cache_type(dtype, target, precision) : dtype, shape),
            dtype);
      }
    }
    value = ops::cast(value, dtype);
  }

  const Values outputs = splice_decoder(
      decoder, graph, inputs, pads_behind ? graph.sizes({past + tokens - 1}) - missing : Value());
  Values states;
  for (const std::size_t output : state_outputs) states.push_back(outputs[output]);
  const Value all = outputs[ports.logits];
  ops::SamplingOperands operands = sampling;
  operands.logits = all.rank() == 2 ? all : ops::squeeze(passes::last_position(all, states), {1});
  require(is_float(all.dtype()) && all.dtype() != DType::float64, "'logits' is ", all.dtype(),
          ": expected floats of 16 or 32 bits");
  graph.set_origin("choosing a token");
  graph.add_output({}, ops::choose_tokens(operands));
  graph.add_output({}, operands.logits);
  for (const Value state : states) graph.add_output({}, state);
}

}  // namespace syclone::generate
