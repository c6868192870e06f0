#include "train/state.hpp"

#include <algorithm>
#include <cmath>

#include "core/checksum.hpp"
#include "train/checkpoint.hpp"

namespace syclone::train {
namespace {

/// A tensor of a variable, and its name in a checkpoint.
struct Slot {
  std::string name;
  const Variable& variable;
  Tensor stored;
};

std::vector<Slot> list_slots(const State& state, bool has_gradients) {
  std::vector<Slot> slots;
  for (std::size_t index = 0; const Variable& variable : state.variables) {
    slots.push_back({"weight/" + variable.name, variable, variable.value});
    for (int number = 0; const Tensor& tensor : variable.states)
      slots.push_back({concat("state ", number++, "/", variable.name), variable, tensor});
    if (has_gradients)
      slots.push_back({"gradient/" + variable.name, variable, state.buckets.value().sum_of(index)});
    ++index;
  }
  return slots;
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

/// Takes an entry out. A negative size fits any.
Tensor take(Tensors& tensors, const std::string& name, DType dtype, const Shape& shape) {
  const auto found = tensors.extract(name);
  require(!found.empty(), "it lacks '", name,
          "': it is of another model, or other weights were frozen");
  const Tensor& tensor = found.mapped();
  require(tensor.dtype() == dtype && std::ranges::equal(shape, tensor.shape(),
                                                        [](auto wanted, auto size) {
                                                          return wanted < 0 || wanted == size;
                                                        }),
          "its '", name, "' is ", tensor.dtype(), tensor.shape(), ": expected ", dtype, shape);
  return tensor;
}

}  // namespace

void State::save(const std::filesystem::path& path, const std::string& note) const {
  Entries entries{
      {"note", entry_of(note, DType::uint8)},
      {"optimizer", entry_of(optimizer, DType::uint8)},
      {"counters", entry_of(std::array{static_cast<std::int64_t>(seed), steps, updates, pending},
                            DType::int64)},
      {"pending count", entry_of(std::array{pending_count}, DType::float64)}};
  for (const Slot& slot : list_slots(*this, pending > 0)) {
    entries[slot.name] = [slot] {
      Tensor tensor = slot.variable.read(slot.stored);
      // The last checkpoint is worth more than this one would be.
      require(
          !(tensor.dtype() == DType::float64 ? has_nan<double>(tensor) : has_nan<float>(tensor)),
          "'", slot.name, "' holds NaN");
      return tensor;
    };
  }
  blaming(concat("cannot write the checkpoint '", path.string(), "'"),
          [&] { write_checkpoint(path, entries); });
}

std::string State::load(const std::filesystem::path& path) {
  return blaming(concat("checkpoint '", path.string(), "'"), [&] {
    Tensors tensors = read_checkpoint(path);
    const auto take_text = [&](const char* name) {
      return std::string(bytes_of(take(tensors, name, DType::uint8, {-1})));
    };
    std::string note = take_text("note");
    const std::string theirs = take_text("optimizer");
    require(theirs == optimizer, "it was trained with ", theirs, ": expected ", optimizer);
    const Tensor counters = take(tensors, "counters", DType::int64, {4});
    const Tensor count = take(tensors, "pending count", DType::float64, {1});
    const auto* numbers = counters.data<const std::int64_t>();
    require(numbers[3] == 0 || buckets,
            "it was written between updates, and needs accumulate to be above 1");

    const std::vector<Slot> slots = list_slots(*this, numbers[3] > 0);
    std::vector<Tensor> values;
    for (const Slot& slot : slots)
      values.push_back(take(tensors, slot.name, slot.stored.dtype(), slot.variable.shape));
    if (!tensors.empty())
      fail("it has '", tensors.begin()->first, "', which is frozen or not in this model");

    for (auto value = values.begin(); const Slot& slot : slots)
      slot.variable.write(*value++, slot.stored);
    seed = numbers[0];
    steps = numbers[1];
    updates = numbers[2];
    pending = numbers[3];
    pending_count = *count.data<double>();
    return note;
  });
}

}  // namespace syclone::train
