// The public trainer: checks what callers give, and runs the programs of a step.
#include "syclone/trainer.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/checksum.hpp"
#include "devices/registry.hpp"
#include "onnx/save.hpp"
#include "ops/build.hpp"
#include "runtime/declared.hpp"
#include "runtime/profiler.hpp"
#include "train/shares.hpp"
#include "train/state.hpp"
#include "train/step.hpp"

namespace syclone {
namespace {

using namespace train;

SessionOptions place(const SessionOptions& options, const Ranks* ranks) {
  require(options.precision != Precision::fp16, "gradients underflow in fp16: train in bf16");
  return ranks == nullptr ? options : place_rank(options);
}

DType widest_type(const std::vector<Variable>& variables) {
  return std::ranges::count(variables, DType::float64, &Variable::dtype) != 0 ? DType::float64
                                                                              : DType::float32;
}

double number_in(const Tensor& tensor, std::int64_t index) {
  return Source{tensor.data(), tensor.dtype()}.load<double>(index);
}

}  // namespace

class Trainer::Parts {
 public:
  Parts(const ir::Model& given, const TrainerOptions& options, bool owns_model)
      : source(given.source()),
        ranks(options.distributed ? Ranks::join() : nullptr),
        inputs(given.inputs),
        session(place(options.session, ranks)),
        info(find_device(session.device)),
        device(open_device(info.id)),
        settings(runtime::settings_for(session)),
        model(interchange::trace_model(*source, {.batch_statistics = options.batch_statistics})),
        loss(model.graph, options),
        batch_axes(find_batch_axes(model.graph)),
        state{.variables = find_variables(model, loss.output(), options.frozen),
              .seed = options.seed},
        updater_(options, widest_type(state.variables)),
        accumulate_(options.accumulate) {
    require(accumulate_ >= 1, "accumulate is ", accumulate_, ": expected 1 or more");
    state.optimizer = updater_.name();
    if (ranks != nullptr) {
      Checksum layout;
      for (const Variable& variable : state.variables)
        layout.add(concat(variable.name, variable.shape, variable.dtype, accumulate_));
      require(ranks->call_roll(Ranks::Errand::starting, layout.value()),
              "the ranks do not train the same weights in the same way");
    }
    for (Variable& variable : state.variables) allocate(variable, owns_model);
    if (ranks != nullptr || accumulate_ > 1)
      state.buckets.emplace(device, state.variables, widest_type(state.variables), ranks);
  }

  double step(const Batch& batch) {
    const Stopwatch whole(times.compute);
    std::vector<Tensor> tensors = check(batch);
    const Step& program = step_for(loss.fit(batch.labels));
    if (ranks != nullptr) share(batch, tensors);
    Checksum tick;
    tick.add(concat(state.seed, " ", state.steps, " ", ranks != nullptr ? ranks->rank() : 0));
    *tick_.data<std::uint64_t>() = tick.value();
    const double mean =
        state.buckets ? step_in_parts(program, tensors) : step_at_once(program, tensors);
    ++state.steps;
    return mean;
  }

  Score evaluate(const Batch& batch) {
    const std::vector<Tensor> tensors = check(batch);
    const Loss::Labelling labelling = loss.fit(batch.labels);
    if (!scorers_.contains(labelling)) {
      Objective objective(
          interchange::trace_model(*source, {.batch_statistics = false, .drops_out = false}),
          setting(), labelling);
      objective.program.add_output(objective.report(true));
      scorers_[labelling] = objective.program.compile(device, settings);
    }
    *tick_.data<std::uint64_t>() = state.seed;
    const Tensor report = scorers_[labelling](tensors).front();
    Score score{number_in(report, reported_loss), number_in(report, reported_count)};
    if (loss.has_accuracy())
      score.accuracy = number_in(report, reported_correct) / std::max(score.count, 1.0);
    return score;
  }

  std::vector<double> sum_over_ranks(std::vector<double> numbers) {
    if (ranks == nullptr) return numbers;
    const Stopwatch waiting(times.communication);
    require(ranks->call_roll(Ranks::Errand::summing, numbers.size()),
            "the ranks do not sum as many numbers");
    ranks->sum(Tensor::borrow(numbers.data(), DType::float64, {std::ssize(numbers)}));
    return numbers;
  }

  std::shared_ptr<const interchange::Source> source;
  Ranks* ranks;
  std::vector<TensorInfo> inputs;
  SessionOptions session;
  DeviceInfo info;
  Device& device;
  runtime::Settings settings;
  interchange::TracedModel model;
  Loss loss;
  std::vector<std::optional<std::int64_t>> batch_axes;
  train::State state;
  StepTimes times;

 private:
  /// Adds the time that it lives to a total.
  class Stopwatch {
   public:
    explicit Stopwatch(double& total) : total_(total) {}
    Stopwatch(const Stopwatch&) = delete;
    Stopwatch& operator=(const Stopwatch&) = delete;
    ~Stopwatch() {
      total_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

   private:
    double& total_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  };

  void count_as_communication(double seconds) {
    times.communication += seconds;
    times.compute -= seconds;
  }

  template <class Action>
  void communicate(const Action& action) {
    double seconds = 0;
    {
      const Stopwatch waiting(seconds);
      action();
    }
    count_as_communication(seconds);
  }

  void allocate(Variable& variable, bool owns_model) {
    const DType dtype = ops::wide_type(variable.dtype);
    const Shape shape = permute(variable.shape, variable.order);
    const ir::StoredTensor& first = source->initializers.at(variable.name);
    variable.value = {device.allocate(byte_count(dtype, shape)), dtype, shape, info.id};
    variable.write(first.get(), variable.value);
    if (owns_model) first.release([variable] { return variable.weight(); });
    if (ranks != nullptr) {  // A script may have drawn other weights on each rank.
      const Tensor common = variable.read(variable.value);
      ranks->take_from_first(common);
      variable.write(common, variable.value);
    }
    while (!variable.is_statistic && std::ssize(variable.states) < updater_.states())
      variable.states.push_back(allocate_zeros(device, dtype, shape));
  }

  [[nodiscard]] Objective::Setting setting() const {
    return {loss, state.variables, batch_axes, tick_};
  }

  /// The open inputs of a program.
  [[nodiscard]] std::vector<Tensor> check(const Batch& batch) const {
    for (const auto& [name, feed] : batch.feeds)
      runtime::check_feed(runtime::find_port(name, inputs, "input"), feed, info.id);
    std::vector<Tensor> tensors;
    for (const TensorInfo& input : inputs) {
      require(batch.feeds.contains(input.name), "input '", input.name, "' is missing");
      tensors.push_back(batch.feeds.at(input.name));
    }
    if (const auto& labels = batch.labels) {
      require(labels->device() == DeviceId{} || labels->device() == info.id, "the labels lie on ",
              labels->device(), ": expected the host or ", info.id);
      tensors.push_back(*labels);
    }
    return tensors;
  }

  const Step& step_for(const Loss::Labelling& labelling) {
    if (!steps_.contains(labelling))
      steps_[labelling] =
          compile_step(Objective(model, setting(), labelling), state, updater_, device, settings);
    return steps_[labelling];
  }

  [[nodiscard]] bool has_samples(const std::vector<Tensor>& tensors) const {
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      if (const auto axis = batch_axes[index]) return tensors[index].shape()[*axis] > 0;
    }
    return true;
  }

  void share(const Batch& batch, std::vector<Tensor>& tensors) {
    const std::uint64_t print =
        batch.is_share ? ranks->rank() : fingerprint(tensors, ranks->rank());
    bool is_common = false;
    communicate([&] { is_common = ranks->call_roll(Ranks::Errand::stepping, print); });
    if (is_common) divide_batch(model.graph, loss.output(), batch_axes, *ranks, tensors);
  }

  void require_finite(double mean) const {
    require(std::isfinite(mean), "the loss is ", std::isnan(mean) ? "NaN" : "infinite", " at step ",
            state.steps + 1,
            ", so the weights stay as they were: lower the learning rate, or check the data");
  }

  void count_update(double outcome) {
    require(!std::isnan(outcome), "the gradients are not finite at step ", state.steps + 1,
            ", so the weights stay as they were");
    ++state.updates;
  }

  double step_at_once(const Step& program, const std::vector<Tensor>& tensors) {
    require(has_samples(tensors), "the batch is empty");
    updater_.prepare(state.updates, 1);
    const Tensor report = program.run(tensors).front();
    require_finite(number_in(report, reported_loss));
    count_update(number_in(report, report.size() - 1));
    return number_in(report, reported_loss);
  }

  /// A step that fails drops what has been accumulated.
  double step_in_parts(const Step& program, const std::vector<Tensor>& tensors) {
    const Buckets& buckets = state.buckets.value();
    const std::int64_t pending = std::exchange(state.pending, 0) + 1;
    const bool is_last = pending >= accumulate_;
    buckets.start_anew(pending == 1);

    enum Total : std::uint8_t { weighted_loss, count, failures, totals };
    std::array<double, totals> sums{};
    std::exception_ptr failure;
    const auto deposit = [&] {
      try {
        if (ranks != nullptr && !has_samples(tensors)) return buckets.deposit_nothing();
        require(has_samples(tensors), "the batch is empty");
        const Tensor report = program.run(tensors).front();
        sums[count] = number_in(report, reported_count);
        sums[weighted_loss] = number_in(report, reported_loss) * sums[count];
      } catch (...) {  // The other ranks must learn of it first.
        failure = std::current_exception();
        sums[failures] = 1;
      }
    };
    ranks != nullptr&& is_last ? count_as_communication(buckets.exchange(deposit)) : deposit();
    if (ranks != nullptr)
      communicate([&] { ranks->sum(Tensor::borrow(sums.data(), DType::float64, {totals})); });
    if (failure) std::rethrow_exception(failure);
    require(sums[failures] == 0, "the step has failed on another rank");
    const double mean = sums[weighted_loss] / std::max(sums[count], 1.0);
    require_finite(mean);

    state.pending_count = (pending == 1 ? 0 : state.pending_count) + sums[count];
    state.pending = is_last ? 0 : pending;
    if (is_last && state.pending_count > 0) {
      updater_.prepare(state.updates, 1 / state.pending_count);
      count_update(number_in(program.update({}).front(), 0));
    }
    return mean;
  }

  Updater updater_;
  int accumulate_;
  Tensor tick_ = Tensor::empty(DType::uint64, {});
  std::map<Loss::Labelling, Step> steps_;
  std::map<Loss::Labelling, Runner> scorers_;
};

Trainer::Trainer(const Graph& graph, const TrainerOptions& options)
    : parts_(std::make_unique<Parts>(*graph.model_, options, false)) {}

Trainer::Trainer(const std::filesystem::path& model, const TrainerOptions& options)
    : parts_(std::make_unique<Parts>(*Graph::load(model).model_, options, true)) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;

Trainer::~Trainer() {
  if (!parts_) return;
  Device& device = parts_->device;
  parts_.reset();
  device.trim();
}

double Trainer::step(const Batch& batch) { return parts_->step(batch); }
Score Trainer::evaluate(const Batch& batch) { return parts_->evaluate(batch); }

std::vector<KernelRecord> Trainer::profile(const Batch& batch) {
  runtime::Profiler profiler;
  step(batch);
  return profiler.take_records();
}

const std::vector<TensorInfo>& Trainer::inputs() const { return parts_->inputs; }
const DeviceInfo& Trainer::device() const { return parts_->info; }
int Trainer::threads() const { return parts_->settings.threads; }
bool Trainer::takes_labels() const { return parts_->loss.takes_labels(); }
std::vector<std::optional<std::int64_t>> Trainer::batch_axes() const { return parts_->batch_axes; }
std::int64_t Trainer::steps() const { return parts_->state.steps; }
std::int64_t Trainer::updates() const { return parts_->state.updates; }
StepTimes Trainer::times() const { return parts_->times; }
int Trainer::rank() const { return parts_->ranks != nullptr ? parts_->ranks->rank() : 0; }
int Trainer::ranks() const { return parts_->ranks != nullptr ? parts_->ranks->size() : 1; }

std::size_t Trainer::gradient_bytes() const {
  std::size_t bytes = 0;
  for (const Variable& variable : parts_->state.variables) bytes += variable.value.bytes();
  return bytes;
}

std::vector<double> Trainer::sum_over_ranks(std::vector<double> numbers) {
  return parts_->sum_over_ranks(std::move(numbers));
}

Tensors Trainer::weights() const {
  Tensors weights;
  for (const Variable& variable : parts_->state.variables)
    weights[variable.name] = variable.weight();
  return weights;
}

void Trainer::save(const std::filesystem::path& path) const {
  interchange::Initializers replaced;
  for (const auto& [name, tensor] : weights()) replaced.emplace(name, tensor);
  interchange::save_model(*parts_->source, replaced, path);
}

void Trainer::save_checkpoint(const std::filesystem::path& path, const std::string& note) const {
  require(ranks() == 1 || parts_->state.pending == 0,
          "ranks have different sums between updates: write the checkpoint after one");
  parts_->state.save(path, note);
}

std::string Trainer::load_checkpoint(const std::filesystem::path& path) {
  std::string note = parts_->state.load(path);
  // Sums from between two updates count once.
  if (parts_->state.pending > 0 && rank() > 0) {
    parts_->state.buckets->start_anew(true);
    parts_->state.buckets->deposit_nothing();
  }
  return note;
}

}  // namespace syclone
