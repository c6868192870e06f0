// The public session: checks what callers give, and hands it to the engine.
#include "syclone/session.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>

#include "core/error.hpp"
#include "devices/registry.hpp"
#include "runtime/engine.hpp"

namespace syclone {
namespace {

using runtime::PlanKey;

constexpr int max_threads = 1024;

std::size_t position_of(const std::string& name, const std::vector<TensorInfo>& ports,
                        const char* kind) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  for (const TensorInfo& port : ports) names.push_back(concat("'", port.name, "'"));
  fail("the model has no ", kind, " '", name, "': expected one of ", names);
}

/// The positions of `names`, or all positions if there are no names.
std::vector<std::size_t> select_outputs(const std::vector<std::string>& names,
                                        const std::vector<TensorInfo>& outputs) {
  std::vector<std::size_t> positions(names.empty() ? outputs.size() : 0);
  std::iota(positions.begin(), positions.end(), 0);
  for (const std::string& name : names) positions.push_back(position_of(name, outputs, "output"));
  return positions;
}

void check_placement(const Tensor& tensor, DeviceId device, const char* kind,
                     const std::string& name) {
  require(tensor.device() == device || tensor.device() == DeviceId{}, kind, " '", name, "' is on ",
          tensor.device(), ", but the session is on ", device);
}

std::vector<std::byte> contents_of(const Tensor& tensor, const std::string& name) {
  require(tensor.size() <= ir::max_tracked_elements, "a shape depends on the values of input '",
          name, "', which is supported for inputs of up to ", ir::max_tracked_elements,
          " elements");
  const Tensor host = copy_to(tensor, DeviceId{});
  return {host.data<std::byte>(), host.data<std::byte>() + host.bytes()};
}

}  // namespace

Precision parse_precision(std::string_view name) {
  constexpr std::array<std::string_view, 4> names{"fp32", "tf32", "fp16", "bf16"};
  const auto position = std::ranges::find(names, name) - names.begin();
  require(position < std::ssize(names), "unknown precision '", name, "': expected one of ", names);
  return static_cast<Precision>(position);
}

struct Session::State {
  State(const Graph& graph, const SessionOptions& options)
      : inputs(graph.inputs()),
        outputs(graph.outputs()),
        info(find_device(options.device)),
        device(open_device(info.id)),
        threads(device.is_host() ? device.target(options.threads).compute_units : 1) {}

  /// Keeps the engine alive through a call, even if another thread closes the session.
  std::shared_ptr<runtime::Engine> open_engine() {
    const std::scoped_lock lock(mutex);
    require(engine != nullptr, "the session is closed");
    return engine;
  }

  /// The feed of one input, in a form that a context takes.
  [[nodiscard]] Tensor feed_for(const TensorInfo& input, const Tensors& feeds) const {
    const auto found = feeds.find(input.name);
    require(found != feeds.end(), "input '", input.name, "' is missing");
    const Tensor& feed = found->second;
    require(feed.dtype() == input.dtype, "input '", input.name, "' is ", feed.dtype(),
            ": expected ", input.dtype);
    check_placement(feed, info.id, "input", input.name);
    return feed.device() == info.id || feed.is_dense() ? feed : copy_to(feed, feed.device());
  }

  [[nodiscard]] Tensor destination(const std::string& name, const runtime::Plan::Output& output,
                                   const Tensors& out, bool on_device) const {
    const auto found = out.find(name);
    if (found == out.end()) {
      if (!on_device) return Tensor::empty(output.dtype, output.shape);
      return {device.allocate(byte_count(output.dtype, output.shape)), output.dtype, output.shape,
              info.id};
    }
    const Tensor& given = found->second;
    require(given.dtype() == output.dtype && given.shape() == output.shape, "out '", name, "' is ",
            given.dtype(), given.shape(), ": expected ", output.dtype, output.shape);
    require(given.is_dense(), "out '", name, "' is not contiguous");
    check_placement(given, info.id, "out", name);
    for (const auto& [other_name, other] : out) {
      require(&other == &given || !may_overlap(given, other), "out '", name, "' overlaps out '",
              other_name, "'");
    }
    return given;
  }

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  DeviceInfo info;
  Device& device;
  int threads;
  std::mutex mutex;
  std::shared_ptr<runtime::Engine> engine;
};

Session::Session(const Graph& graph, const SessionOptions& options) {
  require(0 <= options.threads && options.threads <= max_threads, "threads is ", options.threads,
          ": expected a number from 1 to ", max_threads);
  state_ = std::make_unique<State>(graph, options);
  state_->engine = std::make_shared<runtime::Engine>(*graph.graph_, state_->device, state_->threads,
                                                     options.precision);
}

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : Session(Graph::load(model), options) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;

Session::~Session() {
  if (state_) close();
}

const std::vector<TensorInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Session::outputs() const { return state_->outputs; }
const DeviceInfo& Session::device() const { return state_->info; }
int Session::threads() const { return state_->threads; }

std::vector<Tensor> Session::run(const std::vector<std::string>& outputs, const Tensors& feeds,
                                 const RunOptions& options) const {
  const auto engine = state_->open_engine();
  const DeviceId device = state_->info.id;
  PlanKey key{{}, select_outputs(outputs, state_->outputs)};
  for (const auto& [name, feed] : feeds) position_of(name, state_->inputs, "input");
  for (const auto& [name, tensor] : options.out) {
    require(std::ranges::count(key.outputs, position_of(name, state_->outputs, "output")) == 1,
            "out '", name, "' must be among the requested outputs, once");
  }

  std::vector<Tensor> inputs;
  bool on_device = false;
  for (const TensorInfo& input : state_->inputs) {
    const Tensor& feed = inputs.emplace_back(state_->feed_for(input, feeds));
    on_device = on_device || feed.device() == device;
    key.inputs.push_back({feed.device() == device ? layout_of(feed) : Layout::dense(feed.shape())});
    if (engine->decides_shapes(inputs.size() - 1)) {
      if (options.stream) order_streams(feed.device(), *options.stream, std::nullopt);
      key.inputs.back().contents = contents_of(feed, input.name);
    }
  }

  const auto plan = engine->plan(key);
  std::vector<Tensor> results;
  for (const std::size_t position : key.outputs) {
    results.push_back(state_->destination(state_->outputs[position].name,
                                          plan->outputs[results.size()], options.out, on_device));
  }
  engine->with_context(
      [&](runtime::Context& context) { context.run(plan, inputs, results, options.stream); });
  return results;
}

PlanInfo Session::prepare(const Shapes& shapes) {
  const auto engine = state_->open_engine();
  for (const auto& [name, shape] : shapes) position_of(name, state_->inputs, "input");
  PlanKey key{{}, select_outputs({}, state_->outputs)};
  for (const TensorInfo& input : state_->inputs) {
    require(!engine->decides_shapes(key.inputs.size()),
            "cannot plan ahead: a shape depends on the values of input '", input.name, "'");
    Shape shape;
    if (const auto given = shapes.find(input.name); given != shapes.end()) {
      shape = given->second;
    } else {
      for (const auto& extent : input.shape) {
        require(extent.index() == 0, "input '", input.name,
                "' has no fixed shape, so one must be given");
        shape.push_back(std::get<0>(extent));
      }
    }
    blaming(concat("input '", input.name, "'"), [&] { element_count(shape); });
    key.inputs.push_back({Layout::dense(shape)});
  }

  const auto plan = engine->plan(key);
  engine->with_context([&](runtime::Context& context) { context.reserve(*plan); });
  return {plan->kernel_names(), plan->arena_bytes};
}

void Session::set_weight(const std::string& name, const Tensor& value) {
  state_->open_engine()->set_weight(name, value);
}

void Session::close() {
  std::unique_lock lock(state_->mutex);
  auto engine = std::move(state_->engine);
  lock.unlock();
  engine.reset();
  state_->device.trim();
}

}  // namespace syclone
