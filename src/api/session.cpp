// The public session: checks what callers give, and hands it to the model's instance.
#include "syclone/session.hpp"

#include <algorithm>
#include <array>
#include <mutex>

#include "api/check/check.hpp"
#include "core/error.hpp"
#include "core/fork.hpp"
#include "core/interrupt.hpp"
#include "device/registry.hpp"
#include "device/settings.hpp"
#include "runtime/exec/declared.hpp"
#include "runtime/exec/instance.hpp"
#include "runtime/exec/recycling.hpp"
#include "runtime/state/state.hpp"
#include "runtime/tuning/profiler.hpp"
#include "runtime/tuning/tuner.hpp"
#include "runtime/tuning/tuning_cache.hpp"

namespace syclone {
namespace {

using runtime::find_port;

constexpr int max_threads = 1024;
constexpr std::array<std::string_view, 4> precision_names{"fp32", "tf32", "fp16", "bf16"};

int count_threads(const Device& device, int wanted) {
  require(0 <= wanted && wanted <= max_threads, "threads is ", wanted,
          ": expected a number from 1 to ", max_threads);
  return device.is_host() ? device.target(wanted).compute_units : 1;
}

runtime::TuningCache cache_for(const SessionOptions& options) {
  const DeviceInfo info = find_device(options.device);
  return {options.tuning_cache,
          concat(info.id.backend, ", ", info.description, ", ",
                 count_threads(open_device(info.id), options.threads), " threads, ",
                 precision_names.at(static_cast<std::size_t>(options.precision)),
                 setting("SYCLONE_KERNELS") == "generic" ? ", generic" : "")};
}

/// Strings and maps are given on the host, in memory of their own.
bool holds_numbers(const TensorInfo& port) {
  return port.dtype != DType::string && !port.key_dtype;
}

template <class Recode>
void recode_strings(Datum& datum, const Recode& recode) {
  const auto visit = [&](Tensor& tensor) {
    if (tensor.dtype() == DType::string) tensor = recode(tensor);
  };
  std::ranges::for_each(tensors_in(datum), visit);
  if (auto* map = std::get_if<Map>(&datum)) {
    visit(map->keys);
    visit(map->values);
  }
}

}  // namespace

runtime::Settings runtime::settings_for(const SessionOptions& options) {
  return {count_threads(check::open_checked(find_device(options.device).id), options.threads),
          options.precision, std::make_shared<const Methods>(cache_for(options).load())};
}

Precision parse_precision(std::string_view name) {
  const auto& names = precision_names;
  const auto position = std::ranges::find(names, name) - names.begin();
  require(position < std::ssize(names), "unknown precision '", name, "': expected one of ", names);
  return static_cast<Precision>(position);
}

struct Session::Parts {
  Parts(const std::shared_ptr<const ir::Model>& model, const SessionOptions& options,
        runtime::Methods methods)
      : inputs(model->inputs),
        feedable(model->inputs),
        outputs(model->outputs),
        weights(model->weights),
        keys(model->keys),
        info(find_device(options.device)),
        device(check::open_checked(info.id)),
        settings{count_threads(device, options.threads), options.precision,
                 std::make_shared<const runtime::Methods>(std::move(methods))},
        instance(failing_as(ErrorKind::model, [&] {
          return std::make_shared<runtime::Instance>(model, device, settings);
        })) {
    std::ranges::copy(model->defaulted_inputs, std::back_inserter(feedable));
  }

  /// Keeps the instance alive through a call, even if another thread closes the session.
  std::shared_ptr<runtime::Instance> open_instance() {
    check_not_inherited(info.id);
    const std::scoped_lock lock(mutex);
    require(instance != nullptr, "the session is closed");
    return instance;
  }

  void discard(std::shared_ptr<runtime::Instance> closed) {
    if (is_inherited(info.id)) {
      // Freeing it would wait for a driver and for threads that stayed in the parent.
      std::ignore = new auto(std::move(closed));
      return;
    }
    closed.reset();
    runtime::trim_recycled();
    device.trim();
  }

  [[nodiscard]] std::size_t output_position(const std::string& name) const {
    return &find_port(name, outputs, "output") - outputs.data();
  }

  /// The positions of `names`, or all positions if there are no names.
  [[nodiscard]] std::vector<std::size_t> select_outputs(const std::vector<std::string>& names,
                                                        const Tensors& out) const {
    std::vector<std::size_t> positions;
    for (const std::string& name : names) positions.push_back(output_position(name));
    while (names.empty() && positions.size() < outputs.size())
      positions.push_back(positions.size());
    for (const auto& [name, tensor] : out) {
      const std::size_t position = output_position(name);
      require(std::ranges::count(positions, position) == 1, "out '", name,
              "' must be among the requested outputs, once");
      require(!outputs[position].is_sequence, "out '", name,
              "' is a sequence, which cannot be written in place");
      require(holds_numbers(outputs[position]), "out '", name,
              "' holds strings or a map, which cannot be written in place");
    }
    return positions;
  }

  /// Checks the feeds, and says whether any lies on the device.
  [[nodiscard]] bool check_feeds(const Data& feeds) const {
    bool on_device = false;
    for (const auto& [name, feed] : feeds) {
      runtime::check_feed(find_port(name, feedable, "input"), feed, info.id);
      on_device = on_device || std::ranges::count(tensors_in(feed), info.id, &Tensor::device) != 0;
    }
    return on_device;
  }

  /// Turns what a run has computed into what the output is declared as.
  void present(Datum& result, const TensorInfo& output, const StringPool& strings) const {
    recode_strings(result, [&](const Tensor& codes) { return strings.decode(copy_to(codes, {})); });
    if (const auto found = keys.find(output.name); found != keys.end()) {
      result = Map{found->second, std::get<Tensor>(result)};
    } else if (const auto* parts = std::get_if<Sequence>(&result);
               parts != nullptr && output.key_dtype) {
      require(parts->size() == 2, "output '", output.name, "' is no map");
      result = Map{parts->front(), parts->back()};
    }
  }

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> feedable;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> weights;
  Tensors keys;
  DeviceInfo info;
  Device& device;
  runtime::Settings settings;
  Mutex mutex;
  std::shared_ptr<runtime::Instance> instance;
};

Session::Session(const Graph& graph, const SessionOptions& options,
                 std::optional<runtime::Methods> methods)
    : parts_(std::make_unique<Parts>(graph.model_, options,
                                     methods ? *std::move(methods) : cache_for(options).load())) {}

Session::Session(const Graph& graph, const SessionOptions& options)
    : Session(graph, options, std::nullopt) {}

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : Session(Graph::load(model), options) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;

Session::~Session() {
  if (parts_) parts_->discard(std::move(parts_->instance));
}

const std::vector<TensorInfo>& Session::inputs() const { return parts_->inputs; }
const std::vector<TensorInfo>& Session::outputs() const { return parts_->outputs; }
const DeviceInfo& Session::device() const { return parts_->info; }
int Session::threads() const { return parts_->settings.threads; }

std::vector<Tensor> Session::run(const std::vector<std::string>& outputs, const Tensors& feeds,
                                 const RunOptions& options) const {
  std::vector<Tensor> tensors;
  for (Datum& result : run_data(outputs, {feeds.begin(), feeds.end()}, options)) {
    require(std::holds_alternative<Tensor>(result),
            "an output is a sequence or a map, or is absent: use run_data");
    tensors.push_back(std::get<Tensor>(std::move(result)));
  }
  return tensors;
}

std::vector<Datum> Session::run_data(const std::vector<std::string>& outputs, Data feeds,
                                     const RunOptions& options) const {
  const auto instance = parts_->open_instance();
  const InterruptScope interruptible(options.poll);
  return failing_as(ErrorKind::input, [&] {
    StringPool strings(instance->strings());
    runtime::Request request{
        feeds, parts_->select_outputs(outputs, options.out), {}, options, strings};
    const std::size_t wanted = request.outputs.size();
    const bool on_device = parts_->check_feeds(feeds);
    for (const std::size_t position : request.outputs)
      request.on_device.push_back(on_device && holds_numbers(parts_->outputs[position]));
    for (auto& [name, feed] : feeds)
      recode_strings(feed, [&](const Tensor& texts) { return strings.encode(texts); });
    runtime::check_out(options.out, parts_->info.id);

    State::Contents stateless;
    State::Contents& state = options.state ? *options.state->contents_ : stateless;
    const std::unique_lock in_use(state.in_use, std::try_to_lock);
    require(in_use.owns_lock(), "the state is in use by another run");
    state.settle(!options.stream);
    const auto& [values, caches, unchanged] = state.kept;
    std::vector<runtime::Link> links;
    for (const auto& [output, name] : state.links) {
      require(!options.out.contains(output), "out '", output, "' belongs to the state");
      const TensorInfo& input = find_port(name, parts_->feedable, "input");
      runtime::Link& link = links.emplace_back(
          request.outputs.size(), static_cast<std::size_t>(&input - parts_->feedable.data()),
          feeds.contains(name), std::nullopt);
      if (const auto cache = caches.find(name); cache != caches.end() && !link.is_fed) {
        require(cache->second.dtype == input.dtype && link.input < parts_->inputs.size(),
                "the state's '", name, "' does not fit this session");
        runtime::check_shape(input, std::get<Tensor>(feeds[name] = values.at(name)).shape());
        link.cache = cache->second;
      } else if (const auto kept = values.find(name); kept != values.end()) {
        runtime::check_feed(input, feeds.insert(*kept).first->second, parts_->info.id);
      } else if (!feeds.contains(name)) {
        feeds[name] = runtime::initial_state(input, parts_->feedable, feeds);
      }
      request.outputs.push_back(parts_->output_position(output));
      request.on_device.push_back(true);
    }
    for (const TensorInfo& input : parts_->inputs) {
      if (feeds.try_emplace(input.name).second)
        require(input.is_optional, "input '", input.name, "' is missing");
    }

    request.links = links;
    std::vector<Datum> results = instance->run(request);
    State::Contents::Kept next;
    std::shared_ptr<runtime::QueuedRun> queued;
    for (auto link = links.begin(); const auto& [output, name] : state.links) {
      for (const Tensor& tensor : tensors_in(results[link->output])) {
        if (!link->is_unchanged) queued = tensor.producer();
      }
      next.values[name] = std::move(results[link->output]);
      if (link->cache) next.caches.emplace(name, *std::move(link->cache));
      if (link++->is_unchanged) next.unchanged.insert(name);
    }
    state.advance(std::move(next), queued);
    results.resize(wanted);
    for (auto position = request.outputs.begin(); Datum& result : results)
      parts_->present(result, parts_->outputs[*position++], strings);
    return results;
  });
}

State Session::state(const std::map<std::string, std::string>& links) const {
  return failing_as(ErrorKind::input, [&] {
    std::map<std::string, std::string> sources;
    for (const auto& [output, input] : links) {
      const DType from = find_port(output, parts_->outputs, "output").dtype;
      const DType to = find_port(input, parts_->feedable, "input").dtype;
      require(from != DType::string, "a state cannot keep strings, as of output '", output, "'");
      require(from == to, "output '", output, "' is ", from, ", but input '", input, "' is ", to);
      require(sources.emplace(input, output).second, "two outputs feed input '", input, "'");
    }
    State state(std::make_shared<State::Contents>());
    state.contents_->links = links;
    return state;
  });
}

PlanInfo Session::prepare(const Shapes& shapes) {
  const auto instance = parts_->open_instance();
  return failing_as(ErrorKind::input, [&] {
    for (const auto& [name, shape] : shapes) {
      runtime::check_shape(find_port(name, parts_->feedable, "input"), shape);
      blaming(concat("input '", name, "'"), [&given = shape] { element_count(given); });
    }
    std::vector<Shape> all;
    for (const TensorInfo& input : parts_->inputs) {
      Shape& shape = all.emplace_back();
      if (const auto given = shapes.find(input.name); given != shapes.end()) {
        shape = given->second;
      } else if (!input.is_sequence && !input.is_optional && !input.key_dtype) {
        for (const auto& extent : input.shape) {
          require(extent.index() == 0, "input '", input.name,
                  "' has no fixed shape, so one must be given");
          shape.push_back(std::get<0>(extent));
        }
      }
    }
    const auto plan = instance->prepare(all);
    return plan ? PlanInfo{plan->kernel_names(), plan->arena_bytes()} : PlanInfo{};
  });
}

std::vector<KernelRecord> Session::profile(const Data& feeds) const {
  runtime::Profiler profiler;
  std::ignore = run_data({}, feeds);
  return profiler.take_records();
}

Roofline Session::roofline() const {
  return runtime::measure_roofline(parts_->device, parts_->settings);
}

Tuning tune(const Graph& graph, const Data& feeds, const SessionOptions& options,
            const Progress& progress) {
  const runtime::TuningCache cache = cache_for(options);
  cache.store({});  // A folder that cannot be written should fail before the long part.
  const auto open = [&](runtime::Methods methods) -> runtime::ProfiledRun {
    return
        [&feeds, session = std::make_shared<Session>(Session(graph, options, std::move(methods)))] {
          return session->profile(feeds);
        };
  };
  Tuning tuning{cache.path(), runtime::find_best_methods(open, progress)};
  runtime::Methods winners;
  for (const TunedProblem& tuned : tuning.problems) winners[tuned.problem] = tuned.method;
  cache.store(winners);
  return tuning;
}

void Session::set_weight(const std::string& name, const Weight& value) {
  const ir::StoredTensor& stored = *value.stored_;
  const TensorInfo weight =
      failing_as(ErrorKind::input, [&] { return find_port(name, parts_->weights, "weight"); });
  Shape shape;
  for (const auto& extent : weight.shape) shape.push_back(std::get<0>(extent));
  require<InputError>(stored.dtype() == weight.dtype && stored.shape() == shape, "weight '", name,
                      "' is ", weight.dtype, shape, ", but got ", stored.dtype(), stored.shape());
  parts_->open_instance()->set_weight(name, stored);
}

void Session::close() {
  std::unique_lock lock(parts_->mutex);
  auto instance = std::move(parts_->instance);
  lock.unlock();
  parts_->discard(std::move(instance));
}

}  // namespace syclone
