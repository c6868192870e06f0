// The operators on sequences and optionals that do not look into tensors. They serve both the
// tracer, whose items are a graph's values, and the interpreter, whose items are tensors.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <variant>
#include <vector>

#include "core/error.hpp"
#include "syclone/dtype.hpp"

namespace syclone::interchange {

/// An optional is its content, or nothing.
template <class Item>
using Holder = std::variant<std::monostate, Item, std::vector<Item>>;

inline constexpr auto container_operators = std::to_array<std::string_view>(
    {"Identity", "Optional", "OptionalGetElement", "OptionalHasElement", "SequenceAt",
     "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength"});

inline bool is_container_operator(std::string_view name) {
  return std::ranges::count(container_operators, name) != 0;
}

template <class Item>
const Item& item_in(const Holder<Item>& holder) {
  require(std::holds_alternative<Item>(holder), "expected a tensor, but got a sequence or nothing");
  return std::get<Item>(holder);
}

template <class Item>
std::vector<Item>& sequence_in(Holder<Item>& holder) {
  require(std::holds_alternative<std::vector<Item>>(holder),
          "expected a sequence, but got a tensor or nothing");
  return std::get<std::vector<Item>>(holder);
}

/// `read(item)` gives an item's one integer, and `make(number, dtype)` an item that holds one.
template <class Item, class Read, class Make>
Holder<Item> apply_to_container(std::string_view name, std::vector<Holder<Item>> inputs,
                                const Read& read, const Make& make) {
  if (name == "SequenceEmpty" || name == "SequenceConstruct") {
    std::vector<Item> items;
    for (const Holder<Item>& input : inputs) items.push_back(item_in(input));
    return items;
  }
  inputs.resize(3);
  const bool is_present = inputs[0].index() != 0;
  if (name == "OptionalHasElement") return make(is_present ? 1 : 0, DType::boolean);
  require(is_present || name != "OptionalGetElement", "the optional is empty");
  if (!name.starts_with("Sequence")) return std::move(inputs[0]);

  std::vector<Item>& items = sequence_in(inputs[0]);
  const std::int64_t size = std::ssize(items);
  if (name == "SequenceLength") return make(size, DType::int64);
  const bool inserts = name == "SequenceInsert";
  const Holder<Item>& given = inputs[inserts ? 2 : 1];
  const std::int64_t last = inserts ? size : size - 1;
  const std::int64_t position = given.index() == 0 ? last : read(item_in(given));
  require(-size <= position && position <= last, "position ", position,
          " is out of range for a sequence of ", size);
  const auto place = items.begin() + (position < 0 ? position + size : position);
  if (name == "SequenceAt") return *place;
  if (inserts) {
    items.insert(place, item_in(inputs[1]));
  } else {
    items.erase(place);
  }
  return std::move(items);
}

}  // namespace syclone::interchange
