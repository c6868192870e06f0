#include "runtime/exec/instance.hpp"

#include <numeric>

#include "core/error.hpp"
#include "ops/outline.hpp"
#include "runtime/exec/declared.hpp"

namespace syclone::runtime {
namespace {

/// A graph without a model needs a program only for its control flow.
control::Executor::Provider program_of(const ir::Graph& graph) {
  if (!graph.needs(&ir::Op::is_control_flow)) return nullptr;
  return [program = std::make_shared<const ir::Program>(ops::outline(graph))] { return program; };
}

/// Says how the feeds give two sizes to one name of a dimension. Empty if they do not.
std::string find_conflict(const std::vector<TensorInfo>& inputs, const Data& feeds) {
  std::map<std::string_view, std::int64_t> sizes;
  for (const TensorInfo& input : inputs) {
    const Shape& shape = std::get<Tensor>(feeds.at(input.name)).shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto* name = std::get_if<std::string>(&input.shape[axis]);
      if (name == nullptr || name->empty()) continue;
      if (const std::int64_t size = sizes.emplace(*name, shape[axis]).first->second;
          size != shape[axis]) {
        return concat("input '", input.name, "' has the shape ", shape, ", where ", *name, " is ",
                      size, " elsewhere");
      }
    }
  }
  return "";
}

}  // namespace

Instance::Instance(const std::shared_ptr<const ir::Model>& model, Device& device,
                   const Settings& settings)
    : inputs_(model->inputs),
      outputs_(model->outputs),
      strings_(model->strings),
      device_(device),
      id_(device.info().id),
      executor_(model->program, device, settings),
      steppers_(model, device, settings) {
  if (model->graph && !model->graph->needs(&ir::Op::is_control_flow))
    engine_.emplace(*model->graph, device, settings);
}

Instance::Instance(const ir::Graph& graph, Device& device, const Settings& settings)
    : device_(device),
      id_(device.info().id),
      executor_(program_of(graph), device, settings),
      steppers_(nullptr, device, settings) {
  for (const ir::Port& input : graph.inputs()) inputs_.push_back(input.info);
  for (const ir::Port& output : graph.outputs()) outputs_.push_back(output.info);
  if (!graph.needs(&ir::Op::is_control_flow)) engine_.emplace(graph, device, settings);
}

std::optional<Tensor> Instance::given_for(const Request& request, std::size_t index, DType dtype,
                                          const Shape& shape) const {
  const std::string& name = outputs_[request.outputs[index]].name;
  const auto found = request.options.out.find(name);
  const bool is_listed = found != request.options.out.end();
  const bool is_kept = index >= request.outputs.size() - request.links.size();
  if (!is_listed && (!request.options.place || is_kept || dtype == DType::string ||
                     outputs_[request.outputs[index]].key_dtype))
    return std::nullopt;
  Tensor given = is_listed ? found->second : request.options.place(index, dtype, shape);
  if (!is_listed) check_out({{name, given}}, id_);
  require(given.dtype() == dtype && given.shape() == shape, "out '", name, "' is ", given.dtype(),
          given.shape(), ": expected ", dtype, shape);
  // An earlier run may still be writing it, but that run's failure is no concern of this one.
  if (const auto& earlier = given.producer()) {
    if (request.options.stream) {
      earlier->precede(*request.options.stream);
    } else {
      earlier->finish();
    }
    given.set_producer(nullptr);
  }
  return given;
}

Tensor Instance::destination(const Request& request, std::size_t index, const Plan::Output& output,
                             const Engine& engine) const {
  if (const auto given = given_for(request, index, output.dtype, output.shape)) return *given;
  return request.on_device[index] ? engine.allocate(output)
                                  : Tensor::empty(output.dtype, output.shape);
}

std::optional<std::vector<Datum>> Instance::run_step(const Request& request) {
  if (request.feeds.size() != inputs_.size()) return std::nullopt;
  StepInputs inputs;
  for (const TensorInfo& input : inputs_) {
    const auto* tensor = std::get_if<Tensor>(&request.feeds.at(input.name));
    if (tensor == nullptr) return std::nullopt;
    inputs.tensors.push_back(*tensor);
  }
  std::vector<passes::Feedback> links;
  for (const Link& link : request.links) {
    links.push_back({request.outputs[link.output], link.input});
    if (link.cache) inputs.caches.emplace(link.input, *link.cache);
  }
  const auto [stepper, stand_ins] = steppers_.find(links, inputs);
  if (!stepper) return std::nullopt;

  std::vector<std::size_t> asked(request.outputs.size() - links.size());
  std::iota(asked.begin(), asked.end(), 0);
  for (auto ports = links.begin(); const Link& link : request.links) {
    if (!stepper->keeps(*ports) && !stand_ins.contains(ports->output)) asked.push_back(link.output);
    ++ports;
  }
  const auto place = [&](std::size_t index, const Plan::Output& output) {
    return destination(request, asked[index], output, stepper->engine());
  };
  std::vector<std::size_t> positions;
  for (const std::size_t index : asked) positions.push_back(request.outputs[index]);
  std::vector<Datum> results(request.outputs.size());
  for (auto index = asked.begin();
       Tensor& result : stepper->run(inputs, positions, place, {request.options.stream}))
    results[*index++] = std::move(result);

  for (auto ports = links.begin(); Link& link : request.links) {
    if (stepper->keeps(*ports)) {
      results[link.output] = link.cache.emplace(inputs.caches.at(link.input)).view();
    } else if (stand_ins.contains(ports->output)) {
      link.is_unchanged = true;
      results[link.output] =
          link.is_fed ? copy_to(inputs.tensors[link.input], id_) : inputs.tensors[link.input];
    } else {
      link.cache.reset();
    }
    ++ports;
  }
  return results;
}

std::vector<Datum> Instance::run_graph(const Request& request) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : inputs_)
    inputs.push_back(std::get<Tensor>(request.feeds.at(input.name)));
  const auto place = [&](std::size_t index, const Plan::Output& output) {
    return destination(request, index, output, *engine_);
  };
  const std::vector<Tensor> results =
      engine_->run(inputs, request.outputs, place, {request.options.stream});
  return {results.begin(), results.end()};
}

std::vector<Datum> Instance::run_program(const Request& request) {
  if (request.options.stream) device_.order_streams(*request.options.stream, std::nullopt);
  for (const auto& [name, feed] : request.feeds) await_producers(tensors_in(feed), std::nullopt);

  std::vector<Datum> inputs;
  Data for_initializers = request.feeds;
  for (const TensorInfo& input : inputs_)
    inputs.push_back(std::move(for_initializers.extract(input.name).mapped()));
  std::vector<Datum> results =
      executor_.run(inputs, for_initializers, request.outputs, request.on_device, request.strings);
  // The caller's memory is written last, as it may be that of an input.
  for (std::size_t index = 0; index < results.size(); ++index) {
    auto* tensor = std::get_if<Tensor>(&results[index]);
    const std::optional<Tensor> given =
        tensor == nullptr ? std::nullopt
                          : given_for(request, index, tensor->dtype(), tensor->shape());
    if (!given) continue;
    const auto queue = device_.make_queue(1);
    queue->use_stream(request.options.stream);
    queue->copy(given->data(), tensor->data(), tensor->bytes());
    queue->wait();
    *tensor = *given;
  }
  return results;
}

std::vector<Datum> Instance::run(const Request& request) {
  if (request.links.empty()) return run_whole(request);
  if (auto results = run_step(request)) return *std::move(results);
  Data feeds = request.feeds;
  for (Link& link : request.links) {
    if (const auto cache = std::exchange(link.cache, std::nullopt))
      feeds[inputs_[link.input].name] = cache->value();
  }
  return run_whole(
      {feeds, request.outputs, request.on_device, request.options, request.strings, request.links});
}

std::vector<Datum> Instance::run_whole(const Request& request) {
  if (!engine_ || request.feeds.size() != inputs_.size()) return run_program(request);
  // Exporters give one name to sizes that need not be equal, but the graph relies on the names.
  const std::string conflict = find_conflict(inputs_, request.feeds);
  return conflict.empty() ? run_graph(request)
                          : blaming(conflict, [&] { return run_program(request); });
}

std::vector<Tensor> Instance::run(std::span<const Tensor> inputs) {
  std::vector<std::size_t> outputs(outputs_.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  if (engine_) {
    const auto on_host = [](std::size_t, const Plan::Output& output) {
      return Tensor::empty(output.dtype, output.shape);
    };
    return engine_->run(inputs, outputs, on_host);
  }
  await_producers(inputs, std::nullopt);
  std::vector<Tensor> results;
  StringPool strings;
  for (Datum& result : executor_.run(std::vector<Datum>(inputs.begin(), inputs.end()), {}, outputs,
                                     std::vector<bool>(outputs.size(), false), strings))
    results.push_back(std::get<Tensor>(std::move(result)));
  return results;
}

std::shared_ptr<const Plan> Instance::plan_for(const std::vector<Shape>& shapes) {
  return engine_ ? engine_->plan_for(shapes) : nullptr;
}

std::shared_ptr<const Plan> Instance::prepare(const std::vector<Shape>& shapes) {
  return engine_ ? engine_->prepare(shapes) : nullptr;
}

void Instance::set_weight(const std::string& name, const ir::StoredTensor& value) {
  if (engine_) engine_->set_weight(name, value);
  executor_.set_weight(name, value);
  steppers_.set_weight(name, value);
}

}  // namespace syclone::runtime
