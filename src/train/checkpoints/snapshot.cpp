#include "train/checkpoints/snapshot.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/checksum.hpp"
#include "device/registry.hpp"
#include "ops/build.hpp"
#include "train/checkpoints/checkpoint.hpp"

namespace syclone::train {
namespace {

enum Counter : std::uint8_t { seed, steps, updates, pending, counters };

const std::string weight_prefix = "weight/";
const std::string constant_prefix = "constant/";

/// What the names of a variable's entries begin with: its value, its states, and perhaps its sum.
std::vector<std::string> list_prefixes(int states, bool has_sum) {
  std::vector<std::string> prefixes{weight_prefix};
  for (int number = 0; number < states; ++number) prefixes.push_back(concat("state ", number, "/"));
  if (has_sum) prefixes.emplace_back("gradient/");
  return prefixes;
}

std::vector<std::string> list_prefixes(const State& state, const Variable& variable, bool has_sum) {
  return list_prefixes(variable.is_statistic ? 0 : state.optimizer_states, has_sum);
}

/// Calls `visit` with the name, the variable and the device's tensor of each such entry.
template <class Visitor>
void for_each_slot(const State& state, const Visitor& visit) {
  for (std::size_t index = 0; const Variable& variable : state.variables) {
    std::vector stored{variable.value};
    stored.insert(stored.end(), variable.states.begin(), variable.states.end());
    if (state.pending > 0) stored.push_back(state.buckets.value().sum_of(index, state.pending));
    for (auto tensor = stored.begin();
         const std::string& prefix : list_prefixes(state, variable, state.pending > 0))
      visit(prefix + variable.name, variable, *tensor++);
    ++index;
  }
}

template <class Elements>
Entries::mapped_type entry_of(const Elements& elements, DType dtype) {
  return [elements, dtype] {
    Tensor tensor = Tensor::empty(dtype, {std::ssize(elements)});
    std::ranges::copy(elements, tensor.data<typename Elements::value_type>());
    return tensor;
  };
}

template <class T>
bool has_nan(const Tensor& tensor) {
  return std::any_of(tensor.data<T>(), tensor.data<T>() + tensor.size(),
                     [](T x) { return std::isnan(x); });
}

Tensor converted(const Tensor& tensor, DType dtype) {
  return rearrange(tensor, all_axes(std::ssize(tensor.shape())), dtype);
}

}  // namespace

void write_snapshot(const std::filesystem::path& path, const State& state, std::uint64_t present,
                    const std::string& note) {
  std::vector models(state.lineage.begin(), state.lineage.end());
  models.push_back(present);
  Entries entries{{"note", entry_of(note, DType::uint8)},
                  {"optimizer", entry_of(state.optimizer, DType::uint8)},
                  {"models", entry_of(models, DType::uint64)},
                  {"counters", entry_of(std::array{static_cast<std::int64_t>(state.seed),
                                                   state.steps, state.updates, state.pending},
                                        DType::int64)},
                  {"pending count", entry_of(std::array{state.pending_count}, DType::float64)}};
  for (const auto& [name, tensor] : state.held)
    entries[constant_prefix + name] = [&held = tensor] { return held; };
  for_each_slot(state, [&](const std::string& name, const Variable& variable, const Tensor& slot) {
    entries[name] = [name, &variable, slot] {
      Tensor tensor = variable.read(slot);
      // The last checkpoint is worth more than this one would be.
      require(
          !(tensor.dtype() == DType::float64 ? has_nan<double>(tensor) : has_nan<float>(tensor)),
          "'", name, "' holds NaN");
      return tensor;
    };
  });
  write_checkpoint(path, entries);
}

bool may_be_new(const Variable& variable, const TrainedModel& model) {
  return variable.shape.empty() || std::ranges::any_of(model.file.originals, [&](const auto& pair) {
           return pair.first == variable.name || pair.second == variable.name;
         });
}

Snapshot::Snapshot(const std::filesystem::path& path, const State& state, const TrainedModel& model,
                   std::uint64_t identity, std::size_t output) {
  Checkpoint file = read_checkpoint(path);
  entries_ = std::move(file.entries);
  if (file.format > 1) take_lineage(identity);
  take_header(state);

  // A copy that was trained apart from its original is no copy any more.
  Ties ties = model.selection.ties;
  std::erase_if(ties,
                [&](const auto& tie) { return entries_.contains(weight_prefix + tie.first); });
  variables_ = find_variables(model, ties, output);
  if (file.format == 1) {
    lineage_ = {identity};
    upgrade(state, model);
  }

  const bool has_sums = counters_.data<std::int64_t>()[pending] > 0;
  for (const Variable& variable : variables_) {
    for (const std::string& prefix : list_prefixes(state, variable, has_sums)) {
      const std::string name = prefix + variable.name;
      const DType dtype =
          prefix == "gradient/" ? widest_type(variables_) : ops::wide_type(variable.dtype);
      values_[name] = take(name, dtype, variable.shape);
    }
  }
  take_held(model);
  if (entries_.empty()) return;
  const std::string& left = entries_.rbegin()->first;
  fail("it has '", left, "', which is frozen or not in this model",
       model.traced.statistics.contains(left.substr(left.find('/') + 1))
           ? ": for batch norms to go on training, set batch_statistics or save in training mode"
           : "");
}

/// A negative size fits any.
Tensor Snapshot::take(const std::string& name, DType dtype, const Shape& shape) {
  const auto found = entries_.extract(name);
  require(!found.empty(), "it lacks '", name,
          "': it is of another model, or other weights were frozen");
  const Tensor& tensor = found.mapped();
  const auto fits = [](auto wanted, auto size) { return wanted < 0 || wanted == size; };
  require(tensor.dtype() == dtype && std::ranges::equal(shape, tensor.shape(), fits), "its '", name,
          "' is ", tensor.dtype(), tensor.shape(), ": expected ", dtype, shape);
  return tensor;
}

void Snapshot::take_lineage(std::uint64_t identity) {
  const Tensor models = take("models", DType::uint64, {-1});
  lineage_ = {models.data<std::uint64_t>(), models.data<std::uint64_t>() + models.size()};
  require(lineage_.contains(identity),
          "it is of another model: its run neither began from this model's nodes and weights, nor "
          "saved them. Resume with that run's model, or start anew without this checkpoint");
}

void Snapshot::take_header(const State& state) {
  const auto take_text = [&](const char* name) {
    return std::string(bytes_of(take(name, DType::uint8, {-1})));
  };
  note_ = take_text("note");
  const std::string theirs = take_text("optimizer");
  require(theirs == state.optimizer, "it was trained with ", theirs, ": expected ",
          state.optimizer);
  counters_ = take("counters", DType::int64, {counters});
  pending_count_ = *take("pending count", DType::float64, {1}).data<double>();
  require(counters_.data<std::int64_t>()[pending] == 0 || state.accumulate > 1,
          "it was written between updates, and needs accumulate to be above 1");
}

/// Format 1 trained constants too, but no scalars, and merged tensors as one.
void Snapshot::upgrade(const State& state, const TrainedModel& model) {
  const bool has_sums = counters_.data<std::int64_t>()[pending] > 0;
  const std::vector<std::string> prefixes = list_prefixes(state.optimizer_states, has_sums);
  for (const auto& [copy, original] : model.file.originals) {
    for (const std::string& prefix : prefixes) {
      if (const auto found = entries_.find(prefix + original); found != entries_.end())
        entries_.emplace(prefix + copy, found->second);
    }
  }

  Tensors own;
  for (const Variable& variable : variables_) {
    const DType dtype = ops::wide_type(variable.dtype);
    for (const std::string& prefix : list_prefixes(state, variable, has_sums)) {
      const std::string name = prefix + variable.name;
      own.insert(entries_.extract(name));
      if (own.contains(name) || !may_be_new(variable, model)) continue;
      own[name] = prefix == weight_prefix
                      ? converted(model.initializers().at(variable.name).get(), dtype)
                      : allocate_zeros(open_device({}),
                                       prefix == "gradient/" ? widest_type(variables_) : dtype,
                                       variable.shape);
    }
  }
  for (const std::string& name : std::views::keys(model.initializers())) {
    if (const auto weight = entries_.extract(weight_prefix + name))
      own[constant_prefix + name] = weight.mapped();
    for (const std::string& prefix : prefixes) entries_.erase(prefix + name);
  }
  entries_.merge(own);
}

void Snapshot::take_held(const TrainedModel& model) {
  for (const auto& [name, initializer] : model.initializers()) {
    const auto found = entries_.find(constant_prefix + name);
    if (found == entries_.end() || !is_float(found->second.dtype()) ||
        !is_float(initializer.dtype()))
      continue;
    held_[name] =
        converted(take(constant_prefix + name, found->second.dtype(), initializer.shape()),
                  initializer.dtype());
  }
}

bool Snapshot::restore(State& state) const {
  const bool is_rearranged =
      !std::ranges::equal(variables_, state.variables, {}, &Variable::name, &Variable::name);
  if (is_rearranged) state.arrange(variables_);
  const auto* numbers = counters_.data<const std::int64_t>();
  state.seed = numbers[seed];
  state.steps = numbers[steps];
  state.updates = numbers[updates];
  state.pending = numbers[pending];
  state.pending_count = pending_count_;
  state.lineage = lineage_;
  for_each_slot(state, [&](const std::string& name, const Variable& variable, const Tensor& slot) {
    variable.write(values_.at(name), slot);
  });
  // Sums from between two updates count once.
  if (state.ranks != nullptr && state.ranks->rank() > 0) state.buckets->clear();
  const bool held_any = !std::exchange(state.held, held_).empty();
  return is_rearranged || held_any || !held_.empty();
}

}  // namespace syclone::train
