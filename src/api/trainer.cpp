// The public trainer: checks what callers give, and runs the programs of a step.
#include "syclone/trainer.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/checksum.hpp"
#include "device/registry.hpp"
#include "onnx/compose/adapters.hpp"
#include "onnx/compose/variants.hpp"
#include "onnx/io/save.hpp"
#include "onnx/training/identity.hpp"
#include "ops/build.hpp"
#include "runtime/exec/declared.hpp"
#include "runtime/tuning/profiler.hpp"
#include "train/checkpoints/snapshot.hpp"
#include "train/shares.hpp"
#include "train/steps.hpp"

namespace syclone {
namespace {

using namespace train;

SessionOptions place(const TrainerOptions& options) {
  require(options.session.precision != Precision::fp16,
          "gradients underflow in fp16: train in bf16");
  return options.distributed ? place_rank(options.session) : options.session;
}

TensorInfo describe(const std::string& name, DType dtype, const Shape& shape) {
  return {name, dtype, {shape.begin(), shape.end()}};
}

double number_in(const Tensor& tensor, std::int64_t index) {
  return syclone::Source{tensor.data(), tensor.dtype()}.load<double>(index);
}

template <class Action>
decltype(auto) as_input(const Action& action) {
  return failing_as(ErrorKind::input, action);
}

}  // namespace

class Trainer::Parts {
 public:
  Parts(const ir::Model& given, const TrainerOptions& options, bool owns_model)
      : ranks(options.distributed ? Ranks::join() : nullptr),
        session(place(options)),
        info(find_device(session.device)),
        device(open_device(info.id)),
        settings(runtime::settings_for(session)),
        model(given, options),
        loss(model.traced.graph, options),
        batch_axes(find_batch_axes(model.traced.graph)),
        state{.device = device,
              .ranks = ranks,
              .accumulate = options.accumulate,
              .seed = options.seed},
        identity_(*model.file.source),
        updater_(options, find_variables(model, model.selection.ties, loss.output())),
        steps_(device, options.memory_limit) {
    for (const ir::Port& input : model.traced.graph.inputs()) inputs.push_back(input.info);
    require(state.accumulate >= 1, "accumulate is ", state.accumulate, ": expected 1 or more");
    state.optimizer = updater_.name();
    state.optimizer_states = updater_.states();
    state.arrange(find_variables(model, model.selection.ties, loss.output()));
    if (ranks != nullptr) {
      Checksum layout;
      for (const Variable& variable : state.variables)
        layout.add_field(concat(variable.name, variable.shape, variable.dtype, state.accumulate));
      require(ranks->agree(Ranks::Call::start, layout.value()),
              "the ranks do not train the same weights in the same way");
    }
    for (const Variable& variable : state.variables) initialize(variable, owns_model);
    if (ranks != nullptr) identity_ = present_identity();
    state.lineage = {identity_.value()};
  }

  double step(const Batch& batch) {
    const Stopwatch whole(times.compute);
    std::vector<Tensor> tensors = as_input([&] { return check(batch); });
    const Loss::Labelling labelling = as_input([&] { return loss.fit(batch.labels); });
    if (ranks != nullptr) share(batch, tensors);
    WordChecksum tick;  // A run that resumes from format 1 draws as it would have.
    tick.add(concat(state.seed, " ", state.steps, " ", ranks != nullptr ? ranks->rank() : 0));
    *tick_.data<std::uint64_t>() = tick.value();
    const double mean =
        state.buckets ? step_in_parts(labelling, tensors) : step_at_once(labelling, tensors);
    ++state.steps;
    return mean;
  }

  Score evaluate(const Batch& batch) {
    const std::vector<Tensor> tensors = as_input([&] { return check(batch); });
    const Loss::Labelling labelling = as_input([&] { return loss.fit(batch.labels); });
    if (const int chunks = count_chunks(tensors); chunks > scorer_chunks_) {
      scorers_.clear();
      scorer_chunks_ = chunks;
    }
    if (!scorers_.contains(labelling)) {
      Objective objective(model.trace({.batch_statistics = false, .drops_out = false}),
                          setting(scorer_chunks_), labelling);
      objective.program.add_output(objective.report(true));
      scorers_[labelling] = objective.program.compile(device, settings);
    }
    *tick_.data<std::uint64_t>() = state.seed;
    const Tensor report = as_input([&] { return scorers_[labelling](tensors).front(); });
    Score score{number_in(report, reported_loss), number_in(report, reported_count)};
    if (loss.has_accuracy())
      score.accuracy = number_in(report, reported_correct) / std::max(score.count, 1.0);
    return score;
  }

  std::vector<double> sum_over_ranks(std::vector<double> numbers) {
    if (ranks == nullptr) return numbers;
    const Stopwatch waiting(times.communication);
    require(ranks->agree(Ranks::Call::sum, numbers.size()), "the ranks do not sum as many numbers");
    ranks->sum(Tensor::borrow(numbers.data(), DType::float64, {std::ssize(numbers)}));
    return numbers;
  }

  void save(const std::filesystem::path& path, bool training) {
    interchange::Initializers replaced;
    interchange::ModelIdentity saved = identity_;
    state.for_each_weight([&](const std::string& name, const Tensor& weight) {
      replaced.emplace(name, weight);
      saved.replace(name, weight);
    });
    const interchange::Source& source = *model.file.source;
    if (!training && has_adapters(source))
      return save_model(*merge_adapters(*with_initializers(source, replaced)), {}, path, false);
    save_model(source, replaced, path, training);
    state.lineage.insert(saved.value());
  }

  void save_checkpoint(const std::filesystem::path& path, const std::string& note) const {
    require(ranks == nullptr || state.pending == 0,
            "ranks have different sums between updates: write the checkpoint after one");
    blaming(concat("cannot write the checkpoint '", path.string(), "'"),
            [&] { write_snapshot(path, state, present_identity().value(), note); });
  }

  std::string load_checkpoint(const std::filesystem::path& path,
                              const std::function<void(const std::string&)>& check_note) {
    const Snapshot snapshot = blaming(concat("checkpoint '", path.string(), "'"), [&] {
      return Snapshot(path, state, model, identity_.value(), loss.output());
    });
    if (check_note) check_note(snapshot.note());
    if (snapshot.restore(state)) {
      steps_.clear();
      scorers_.clear();
    }
    return snapshot.note();
  }

  Ranks* ranks;
  std::vector<TensorInfo> inputs;
  SessionOptions session;
  DeviceInfo info;
  Device& device;
  runtime::Settings settings;
  TrainedModel model;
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

  void initialize(const Variable& variable, bool owns_model) {
    const ir::StoredTensor& first = model.initializers().at(variable.name);
    variable.write(first.get(), variable.value);
    if (owns_model && !may_be_new(variable, model))
      first.release([variable] { return variable.weight(); });
    if (ranks != nullptr) {  // A script may have drawn other weights on each rank.
      const Tensor common = variable.read(variable.value);
      ranks->broadcast(common);
      variable.write(common, variable.value);
    }
  }

  [[nodiscard]] interchange::ModelIdentity present_identity() const {
    interchange::ModelIdentity present = identity_;
    state.for_each_weight(
        [&](const std::string& name, const Tensor& weight) { present.replace(name, weight); });
    return present;
  }

  [[nodiscard]] Objective::Setting setting(int chunks) const {
    return {loss, state.variables, state.held, batch_axes, tick_, chunks, !device.is_host()};
  }

  [[nodiscard]] int count_chunks(const std::vector<Tensor>& tensors) const {
    return loss.takes_labels() ? loss.count_chunks(tensors.back(), steps_.max_logits()) : 1;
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

  const Step& step_for(const Loss::Labelling& labelling, const std::vector<Tensor>& tensors) {
    const auto compile = [&](int chunks, int recomputed_thirds) {
      return failing_as(ErrorKind::model, [&] {
        return compile_step(Objective(model.traced, setting(chunks), labelling), state, updater_,
                            device, settings, recomputed_thirds, tensors);
      });
    };
    return as_input([&]() -> const Step& {
      return steps_.find(labelling, tensors, count_chunks(tensors), compile);
    });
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
    communicate([&] { is_common = ranks->agree(Ranks::Call::step, print); });
    if (is_common) divide_batch(model.traced.graph, loss.output(), batch_axes, *ranks, tensors);
  }

  /// `outcome` is what `Updater::append` gives.
  void require_success(double mean, double outcome) const {
    const std::string step = concat(" at step ", state.steps + 1);
    constexpr std::string_view stays = ", so the weights stay as they were: ";
    require(std::isfinite(mean), "the loss is ", std::isnan(mean) ? "NaN" : "infinite", step, stays,
            "lower the learning rate, or check the data");
    require(!std::isnan(outcome), "the gradients are not finite", step, stays,
            "check the data, and what the model takes roots or logarithms of or divides by");
    if (outcome == 0) return;
    fail("the loss is ", significant(mean), step, ", but the update could overflow", stays,
         "lower the learning rate, or set clip_norm");
  }

  double step_at_once(const Loss::Labelling& labelling, const std::vector<Tensor>& tensors) {
    require<InputError>(has_samples(tensors), "the batch is empty");
    const Step& program = step_for(labelling, tensors);
    updater_.prepare(state.updates, 1);
    const Tensor report = as_input([&] { return program.run(tensors).front(); });
    require_success(number_in(report, reported_loss), number_in(report, report.size() - 1));
    ++state.updates;
    return number_in(report, reported_loss);
  }

  double step_in_parts(const Loss::Labelling& labelling, const std::vector<Tensor>& tensors) {
    Buckets& buckets = state.buckets.value();
    const bool is_last = state.pending + 1 >= state.accumulate;
    buckets.prepare(state.pending, updater_.limit(state.updates));

    // From `failures` on, the ranks count their errors of each kind.
    enum Total : std::uint8_t { weighted_loss, count, outcome, failures };
    constexpr int totals = failures + static_cast<int>(ErrorKind::convergence) + 1;
    std::array<double, totals> sums{};
    std::exception_ptr failure;
    const Step* program = nullptr;
    const auto deposit = [&] {
      try {
        program = &step_for(labelling, tensors);
        if (ranks != nullptr && !has_samples(tensors)) return buckets.deposit_nothing();
        require<InputError>(has_samples(tensors), "the batch is empty");
        const Tensor report = as_input([&] { return program->run(tensors).front(); });
        sums[count] = number_in(report, reported_count);
        sums[weighted_loss] = number_in(report, reported_loss) * sums[count];
        sums[outcome] = number_in(report, report.size() - 1);
      } catch (const Error& error) {  // The other ranks must learn of it first.
        failure = std::current_exception();
        sums[failures + static_cast<int>(kind_of(error))] = 1;
      } catch (...) {
        failure = std::current_exception();
        sums[failures] = 1;
      }
    };
    ranks != nullptr&& is_last ? count_as_communication(buckets.exchange(deposit)) : deposit();
    if (ranks != nullptr)
      communicate([&] { ranks->sum(Tensor::borrow(sums.data(), DType::float64, {totals})); });
    if (failure) std::rethrow_exception(failure);
    for (int kind = 0; failures + kind < totals; ++kind) {
      if (sums[failures + kind] != 0)
        throw_error(static_cast<ErrorKind>(kind), "the step has failed on another rank");
    }
    const double mean = sums[weighted_loss] / std::max(sums[count], 1.0);
    require_success(mean, sums[outcome]);

    const double total = (state.pending == 0 ? 0 : state.pending_count) + sums[count];
    if (is_last && total > 0) {
      updater_.prepare(state.updates, 1 / total);
      require_success(mean, number_in(program->update({}).front(), 0));
      ++state.updates;
    }
    state.pending_count = total;
    state.pending = is_last ? 0 : state.pending + 1;
    return mean;
  }

  interchange::ModelIdentity identity_;  ///< Of the model that it was given.
  Updater updater_;
  Tensor tick_ = Tensor::empty(DType::uint64, {});
  Steps steps_;
  std::map<Loss::Labelling, Runner> scorers_;
  int scorer_chunks_ = 1;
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

std::optional<std::int64_t> Trainer::classes() const { return parts_->loss.classes(); }

std::vector<TensorInfo> Trainer::parameters() const {
  std::vector<TensorInfo> infos;
  for (const Variable& variable : parts_->state.variables) {
    if (!variable.is_statistic)
      infos.push_back(describe(variable.name, variable.dtype, variable.shape));
  }
  return infos;
}

std::vector<TensorInfo> Trainer::constants() const {
  const TrainedModel& model = parts_->model;
  std::set<std::string> read = find_needed(*model.file.source, parts_->loss.output());
  for (const Variable& variable : parts_->state.variables) read.erase(variable.name);
  std::vector<TensorInfo> infos;
  for (const auto& [name, tensor] : model.initializers()) {
    if (read.contains(name) &&
        (model.selection.constants.contains(name) || model.traced.statistics.contains(name)))
      infos.push_back(describe(name, tensor.dtype(), tensor.shape()));
  }
  return infos;
}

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

void Trainer::set_weights(const Tensors& weights) { parts_->state.set_weights(weights); }

std::map<std::string, std::string> Trainer::metadata() const {
  return metadata_of(*parts_->model.file.source);
}

void Trainer::save(const std::filesystem::path& path, bool training) const {
  parts_->save(path, training);
}

void Trainer::save_checkpoint(const std::filesystem::path& path, const std::string& note) const {
  parts_->save_checkpoint(path, note);
}

std::string Trainer::load_checkpoint(const std::filesystem::path& path,
                                     const std::function<void(const std::string&)>& check) {
  return parts_->load_checkpoint(path, check);
}

}  // namespace syclone
