#include "generate/decoder.hpp"

#include <algorithm>
#include <ranges>

#include "ops/build.hpp"
#include "ops/kernels/sampling.hpp"
#include "runtime/exec/declared.hpp"

namespace syclone::generate {
namespace {

using runtime::StepInputs;

runtime::Specialized specialize_branch(const ir::Model& model, const Ports& ports, bool uses_cache,
                                       std::int64_t length) {
  try {
    return runtime::specialize(model, ports.flags(uses_cache), ports.sample(model, length));
  } catch (const Undecided& undecided) {
    fail<ModelError>("generation needs the decoder's structure before it runs, but ",
                     undecided.what());
  }
}

/// Zeros, which are empty along any open axis but the batch.
Tensor initial_state(const ir::Type& type, std::int64_t batch) {
  Shape shape;
  for (const ir::Dim& extent : type.shape)
    shape.push_back(extent.is_constant() ? extent.value() : shape.empty() ? batch : 0);
  Tensor zeros = Tensor::empty(type.dtype, shape);
  std::fill_n(zeros.data<std::byte>(), zeros.bytes(), std::byte{});
  return zeros;
}

const Tensor& find_context(const Tensors& context, const std::string& name) {
  const auto found = context.find(name);
  require<InputError>(found != context.end(), "the decoder's input '", name, "' is missing");
  return found->second;
}

}  // namespace

Decoder::Decoder(std::shared_ptr<const ir::Model> model, std::int64_t length, Device& device,
                 const runtime::Settings& settings)
    : model_(std::move(model)),
      device_(device),
      settings_(settings),
      ports_(*model_),
      decoder_(specialize_branch(*model_, ports_, true, length)),
      step_(decoder_.graph, ports_, device.target(settings.threads), settings.precision),
      caches_(passes::find_caches(step_.graph, step_.links)) {}

bool Decoder::serves(std::int64_t length) const {
  return decoder_.assumptions.empty() || decoder_.holds_for(ports_.sample(*model_, length));
}

bool Decoder::takes_unequal_lengths() const {
  return has_only_caches() &&
         (step_.pads_behind || (ports_.has(Role::mask) && ports_.has(Role::positions)));
}

Tensors Decoder::compute_fixed_states(const Tensors& context) {
  const auto is_fixed = [&](const passes::Feedback& link) {
    return runtime::is_stand_in(decoder_.graph, link.output);
  };
  if (std::ranges::none_of(ports_.links, is_fixed)) return {};
  if (!first_branch_) {
    const ir::Graph whole = specialize_branch(*model_, ports_, false, 1).graph;
    ir::Graph graph;
    ir::Values inputs;
    FirstBranch branch;
    for (auto role = ports_.roles.begin(); const ir::Port& input : whole.inputs()) {
      const bool is_given = *role++ == Role::context;
      if (is_given) branch.inputs.push_back(input.info.name);
      // The other inputs reach only outputs that are left out.
      const ir::Type& type = whole[input.node].type;
      inputs.push_back(is_given ? graph.add_input(input.info, type.shape)
                                : graph.add(std::make_shared<ir::Leaf>(type, ir::Stage::run)));
    }
    const ir::Values outputs = splice(whole, graph, inputs);
    for (const passes::Feedback& link : ports_.links | std::views::filter(is_fixed)) {
      const ir::Value state = outputs[link.output];
      graph.add_output(
          {}, ops::cast(state, passes::cache_type(state.dtype(), device_.target(settings_.threads),
                                                  settings_.precision)));
      branch.results.push_back(model_->inputs[link.input].name);
    }
    const std::vector<int> uses = graph.use_counts();
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      require<ModelError>(ports_.roles[input] == Role::context || uses[inputs[input].id()] == 0,
                          "the cache of cross-attention depends on '", model_->inputs[input].name,
                          "'");
    }
    branch.engine = std::make_unique<runtime::Engine>(graph, device_, settings_);
    first_branch_ = std::move(branch);
  }
  std::vector<Tensor> inputs;
  for (const std::string& name : first_branch_->inputs)
    inputs.push_back(find_context(context, name));
  Tensors states;
  for (auto name = first_branch_->results.begin();
       Tensor& state : first_branch_->engine->run(inputs))
    states[*name++] = std::move(state);
  return states;
}

std::shared_ptr<const Controls> Decoder::controls(std::int64_t batch) {
  if (controls_.use_count() == 1 && controls_->leading.size() == batch) return controls_;
  const DeviceId id = device_.info().id;
  const auto allocate = [&](DType dtype, const Shape& shape) {
    return Tensor(device_.allocate(byte_count(dtype, shape)), dtype, shape, id);
  };
  const Shape ring{SamplingProblem::ring, batch};
  return controls_ = std::make_shared<Controls>(
             Controls{.leading = allocate(DType::int64, {batch}),
                      .trailing = allocate(DType::int64, {batch}),
                      .settings = allocate(DType::uint8, {sizeof(SamplingSettings)}),
                      .marks = allocate(DType::uint8, {batch, step_.vocabulary}),
                      .next = allocate(DType::int64, {batch, 1}),
                      .history = {device_.allocate_shared(byte_count(DType::int64, ring)),
                                  DType::int64, ring, id}});
}

void Decoder::upload(const Tensor& to, const void* from) {
  uploads_->copy(to.data(), from, to.bytes());
  uploads_->wait();
}

StepInputs Decoder::begin(const Controls& controls, const Tensors& context) {
  const DeviceId id = device_.info().id;
  for (const auto& [name, tensor] : context) {
    const TensorInfo& input = runtime::find_port(name, model_->inputs, "input");
    require(ports_.roles[&input - model_->inputs.data()] == Role::context, "input '", name,
            "' is no context: the generator feeds it");
    runtime::check_feed(input, tensor, id);
  }
  const Tensors fixed = compute_fixed_states(context);
  StepInputs inputs{std::vector<Tensor>(StepGraph::own_inputs)};
  inputs.tensors[StepGraph::leading] = controls.leading;
  inputs.tensors[StepGraph::trailing] = controls.trailing;
  inputs.tensors[StepGraph::settings] = controls.settings;
  inputs.tensors[StepGraph::marks] = controls.marks;
  inputs.tensors[StepGraph::next] = controls.next;
  for (const std::size_t source : step_.sources) {
    const std::string& name = model_->inputs[source].name;
    const ir::Type& type = step_.graph[step_.graph.inputs()[inputs.tensors.size()].node].type;
    inputs.tensors.push_back(fixed.contains(name) ? fixed.at(name)
                             : ports_.roles[source] == Role::context
                                 ? copy_to(find_context(context, name), id)
                                 : initial_state(type, controls.leading.size()));
  }
  return inputs;
}

runtime::Stepper& Decoder::stepper_for(const StepInputs& inputs) {
  if (!padded_ && !has_tried_padding_) {
    padded_ = runtime::Stepper::padded(step_.graph, caches_, {}, inputs, device_, settings_);
    has_tried_padding_ = true;
  }
  if (padded_ && padded_->fits(inputs)) return *padded_;
  if (!plain_) plain_ = runtime::Stepper::plain(step_.graph, device_, settings_);
  return *plain_;
}

std::vector<Tensor> Decoder::run(StepInputs& inputs, const Tensor& history, bool wants_logits) {
  runtime::Stepper& stepper = stepper_for(inputs);
  std::vector<std::size_t> outputs{StepGraph::history};
  if (wants_logits) outputs.push_back(StepGraph::logits);
  const std::size_t wanted = outputs.size();
  for (const passes::Feedback& link : step_.links) {
    if (!stepper.keeps(link)) outputs.push_back(link.output);
  }
  const auto place = [&](std::size_t index, const runtime::Plan::Output& output) {
    return index == 0 ? history : stepper.engine().allocate(output);
  };
  // A state that is replaced must outlive the run that reads it.
  const bool is_detached = stepper.is_padded() && has_only_caches();
  std::vector<Tensor> results = stepper.run(inputs, outputs, place, {.is_detached = is_detached});
  for (auto state = results.begin() + static_cast<std::ptrdiff_t>(wanted);
       const passes::Feedback& link : step_.links) {
    if (stepper.keeps(link)) continue;
    inputs.tensors[link.input] = std::move(*state++);
    inputs.caches.erase(link.input);
  }
  results.resize(wanted);
  return results;
}

}  // namespace syclone::generate
