#include "runtime/exec/instance.hpp"

#include <numeric>

#include "core/error.hpp"
#include "runtime/exec/declared.hpp"

namespace syclone::runtime {
namespace {

std::vector<std::size_t> first_positions(std::size_t count) {
  std::vector<std::size_t> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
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

Instance::Instance(const ir::Model& model, Device& device, const Settings& settings)
    : inputs_(model.inputs),
      outputs_(model.outputs),
      device_(device),
      id_(device.info().id),
      settings_(settings),
      interpreter_(model.make_interpreter(*this)) {
  if (model.graph) engine_.emplace(*model.graph, device, settings);
}

ir::Executor::Compiled Instance::compile(const ir::Graph& graph) {
  return [engine = std::make_shared<Engine>(graph, device_, settings_),
          outputs = first_positions(graph.outputs().size())](std::span<const Tensor> inputs) {
    const auto allocate = [&](std::size_t, const Plan::Output& output) {
      return engine->allocate(output);
    };
    return engine->run(inputs, outputs, allocate, std::nullopt);
  };
}

Tensor Instance::read(const Tensor& tensor) { return copy_to(tensor, DeviceId{}); }

Tensor Instance::stack(std::span<const Tensor> tensors) {
  const Tensor& first = tensors.front();
  Shape shape = first.shape();
  shape.insert(shape.begin(), std::ssize(tensors));
  Tensor stacked(device_.allocate(byte_count(first.dtype(), shape)), first.dtype(), shape, id_);
  const auto queue = device_.make_queue(1);
  for (auto* to = stacked.data<std::byte>(); const Tensor& tensor : tensors) {
    require(tensor.dtype() == first.dtype() && tensor.shape() == first.shape(), "cannot stack ",
            first.dtype(), first.shape(), " and ", tensor.dtype(), tensor.shape());
    const Tensor dense = tensor.is_dense() ? tensor : copy_to(tensor, id_);
    queue->copy(std::exchange(to, to + first.bytes()), dense.data(), first.bytes());
    if (!tensor.is_dense()) queue->wait();
  }
  queue->wait();
  return stacked;
}

std::optional<Tensor> Instance::given_for(const Request& request, std::size_t index, DType dtype,
                                          const Shape& shape) const {
  const std::string& name = outputs_[request.outputs[index]].name;
  const auto found = request.options.out.find(name);
  const bool is_listed = found != request.options.out.end();
  const bool is_kept = index >= request.outputs.size() - request.links.size();
  if (!is_listed && (!request.options.place || is_kept)) return std::nullopt;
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

std::vector<Datum> Instance::run_graph(const Request& request) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : inputs_)
    inputs.push_back(std::get<Tensor>(request.feeds.at(input.name)));
  const auto destination = [&](std::size_t index, const Plan::Output& output) {
    if (const auto given = given_for(request, index, output.dtype, output.shape)) return *given;
    return request.on_device[index] ? engine_->allocate(output)
                                    : Tensor::empty(output.dtype, output.shape);
  };
  const std::vector<Tensor> results =
      engine_->run(inputs, request.outputs, destination, request.options.stream, request.links);
  return {results.begin(), results.end()};
}

std::vector<Datum> Instance::interpret(const Request& request) {
  if (request.options.stream) device_.order_streams(*request.options.stream, std::nullopt);
  for (const auto& [name, feed] : request.feeds) await_producers(tensors_in(feed), std::nullopt);
  for (Link& link : request.links) link.capacity.reset();
  const std::vector<Datum> all = interpreter_->run(request.feeds);
  std::vector<Datum> results;
  for (const std::size_t position : request.outputs) {
    const DeviceId to = request.on_device[results.size()] ? id_ : DeviceId{};
    Datum& result = results.emplace_back(all[position]);
    for (Tensor& tensor : tensors_in(result)) tensor = copy_to(tensor, to);
  }
  // Only now is the caller's memory written, as results may have shared it.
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
  if (!engine_ || request.feeds.size() != inputs_.size()) return interpret(request);
  // Exporters give one name to sizes that need not be equal, but the graph relies on the names.
  const std::string conflict = find_conflict(inputs_, request.feeds);
  return conflict.empty() ? run_graph(request)
                          : blaming(conflict, [&] { return interpret(request); });
}

std::shared_ptr<const Plan> Instance::prepare(const std::vector<Shape>& shapes) {
  return engine_ ? engine_->prepare(shapes, first_positions(outputs_.size())) : nullptr;
}

void Instance::set_weight(const std::string& name, const Tensor& value) {
  const Tensor copy = copy_to(value, DeviceId{});
  if (engine_) engine_->set_weight(name, copy);
  interpreter_->set_weight(name, copy);
}

}  // namespace syclone::runtime
