#include "runtime/control/executor.hpp"

#include <mutex>
#include <set>

#include "runtime/control/block_runner.hpp"

namespace syclone::runtime::control {
namespace {

RunValue from_feed(const Datum& feed, std::shared_ptr<const ir::Type> expected) {
  if (const auto* tensor = std::get_if<Tensor>(&feed))
    return Computed{*tensor, std::move(expected)};
  if (const auto* items = std::get_if<Sequence>(&feed)) return SharedSequence(*items);
  if (const auto* map = std::get_if<Map>(&feed)) return SharedSequence({map->keys, map->values});
  return {};
}

}  // namespace

/// The program with one version of its weights.
struct Executor::Loaded {
  Loaded(std::shared_ptr<const ir::Program> given,
         const std::map<std::string, ir::StoredTensor>& replaced, const Placement& placement)
      : program(std::move(given)), main({program, &program->main}, placement) {
    for (const std::optional<ir::Dims>& shape : program->input_shapes)
      input_types.push_back(shape ? std::make_shared<const ir::Type>(ir::Type{.shape = *shape})
                                  : nullptr);
    const auto leaves = std::make_shared<ir::Graph>();
    for (const auto& [name, leaf] : program->initializers) {
      const auto value = replaced.find(name);
      leaves->set_origin(concat("initializer '", name, "'"));
      const ir::Value node = leaves->add(
          value == replaced.end() ? leaf : std::make_shared<ir::Parameter>(name, value->second));
      initializers.push_back(std::make_shared<const Fixed>(leaves, node.id()));
    }
  }

  std::shared_ptr<const ir::Program> program;
  std::vector<std::shared_ptr<const ir::Type>> input_types;
  std::vector<FixedPtr> initializers;
  BlockRunner main;
};

std::shared_ptr<Executor::Loaded> Executor::load() {
  const std::scoped_lock lock(mutex_);
  if (!loaded_) loaded_ = std::make_shared<Loaded>(provider_(), replaced_, placement_);
  return loaded_;
}

std::vector<Datum> Executor::run(std::span<const Datum> inputs, const Data& fed,
                                 const std::vector<std::size_t>& outputs,
                                 const std::vector<bool>& on_device, StringPool& strings) {
  const std::shared_ptr<Loaded> loaded = load();
  RunValues arguments;
  for (const Datum& input : inputs)
    arguments.push_back(from_feed(input, loaded->input_types.at(arguments.size())));
  for (auto fixed = loaded->initializers.begin();
       const ir::Program::Initializer& initializer : loaded->program->initializers) {
    const auto feed = fed.find(initializer.name);
    arguments.push_back(feed == fed.end() ? *fixed : from_feed(feed->second, nullptr));
    ++fixed;
  }
  const RunValues values = loaded->main.run(std::move(arguments), strings);

  std::vector<Datum> results;
  std::set<const void*> given_away;
  for (const std::size_t position : outputs) {
    const DeviceId to = on_device[results.size()] ? placement_.id : DeviceId{};
    const RunValue& value = values[position];
    const auto* computed = std::get_if<Computed>(&value);
    if (is_absent(value)) {
      results.emplace_back();
    } else if (const auto* sequence = std::get_if<SharedSequence>(&value)) {
      Sequence items;
      for (const Tensor& item : sequence->items()) items.push_back(copy_to(item, to));
      results.emplace_back(std::move(items));
    } else if (computed != nullptr && computed->source == Computed::Source::device &&
               computed->tensor.device() == to &&
               given_away.insert(computed->tensor.data()).second) {
      results.emplace_back(computed->tensor);
    } else {
      results.emplace_back(copy_to(tensor_in(value, placement_), to));
    }
  }
  return results;
}

void Executor::set_weight(const std::string& name, const ir::StoredTensor& value) {
  const std::scoped_lock lock(mutex_);
  replaced_.insert_or_assign(name, value);
  loaded_.reset();
}

}  // namespace syclone::runtime::control
