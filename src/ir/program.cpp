#include "ir/program.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace syclone::ir {

void check_depth(int depth) {
  require(depth <= max_block_depth, "functions and graphs are nested past the limit of ",
          max_block_depth);
}

Value tensor_in(const Traced& traced) {
  require(std::holds_alternative<Value>(traced),
          "expected a tensor, but got a sequence or nothing");
  return std::get<Value>(traced);
}

Values& sequence_in(Traced& traced) {
  require(std::holds_alternative<Values>(traced),
          "expected a sequence, but got a tensor or nothing");
  return std::get<Values>(traced);
}

std::int64_t Container::index_for(std::optional<std::int64_t> position, std::int64_t length) const {
  const std::int64_t last = kind == Kind::insert ? length : length - 1;
  const std::int64_t index = position.value_or(last);
  require(-length <= index && index <= last, "position ", index,
          " is out of range for a sequence of ", length);
  return index < 0 ? index + length : index;
}

std::vector<Slot> Block::append(decltype(Instruction::action) action, std::vector<Slot> operands,
                                std::size_t results, std::string origin) {
  std::vector<Slot> written(results);
  std::ranges::generate(written, [&] { return new_slot(); });
  instructions.push_back({std::move(action), std::move(operands), written, std::move(origin)});
  return written;
}

std::vector<int> Block::last_readers() const {
  std::vector<int> readers(slots, -1);
  int index = 0;
  const auto read = [&](const std::vector<Slot>& operands) {
    for (const Slot slot : operands) {
      if (slot != omitted) readers[slot] = index;
    }
    ++index;
  };
  for (const Instruction& instruction : instructions) read(instruction.inputs);
  read(outputs);
  return readers;
}

}  // namespace syclone::ir
