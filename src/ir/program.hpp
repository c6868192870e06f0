// A model before the types of its values are known: numbered slots, instructions, and nested blocks
// for branches and loops.
//
// A `Graph` has typed values of fixed ranks, which passes, gradients and planning need. A program
// can say more: ranks that differ between runs or branches, carried values that grow, sequences and
// optionals. Tracing turns a program, or a straight-line region of one, into a graph.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.hpp"

namespace syclone::ir {

/// How deep functions, branches and loops may be nested.
inline constexpr int max_block_depth = 64;

/// Throws `Error` past that limit.
void check_depth(int depth);

/// What a slot holds while a program is traced: nothing (an absent optional or an omitted operand),
/// a tensor, or a sequence. An optional that is present is its content, and a map is the sequence
/// of its keys and its values.
using Traced = std::variant<std::monostate, Value, Values>;

/// These throw `Error` if it holds something else.
Value tensor_in(const Traced& traced);
Values& sequence_in(Traced& traced);

/// Numbers a value within its block. Each slot is written once.
using Slot = std::int32_t;
inline constexpr Slot omitted = -1;

struct Block;

/// What the host computes by itself, as it does all that reads text. Operands and results are dense
/// host tensors. A map stands for two of them: its keys and its values.
using HostFunction = std::function<std::vector<Tensor>(std::span<const Tensor> operands)>;

/// An operator with its attributes. `build` appends its primitive ops to a graph, and throws
/// `Undecided` if it needs a size or a value that the operands' types do not hold.
struct Apply {
  std::function<std::vector<Traced>(Graph&, std::vector<Traced> operands)> build;

  /// If set, it says by the types of the operands that are tensors whether `on_host` must run.
  std::function<bool(std::span<const DType>)> needs_host{};
  HostFunction on_host{};
};

/// A call of a function, whose body may depend on the operands' types.
struct Invoke {
  std::function<std::shared_ptr<const Block>(std::span<const Traced> operands)> body_for;
};

/// Operands: the condition, and then the values that the branches capture. Both take all of those.
struct If {
  std::shared_ptr<const Block> then;
  std::shared_ptr<const Block> otherwise;
};

/// ONNX's Loop and Scan in one.
///
///     operands      count, condition, carried..., scanned..., captured...
///     body inputs   step,  condition, carried..., slices...,  captured...
///     body outputs         condition, carried..., stacked...
///     results                         carried..., stacked...
///
/// Each step takes one slice along the first axis of each scanned value. Without a count, those say
/// how many steps there are. The body's condition can end the loop, unless the body omits it or the
/// loop has a count and no first condition.
struct Loop {
  /// Where the carried values begin among the operands.
  static constexpr std::size_t first_carried = 2;

  std::shared_ptr<const Block> body;
  std::size_t carried = 0;
  std::size_t scanned = 0;

  /// What is declared of each stacked output, with 0 for an open size. It is the last resort for
  /// the result's type after no step.
  std::vector<Type> declared{};
};

/// An operation on a sequence or an optional, which is its first operand.
struct Container {
  enum class Kind : std::uint8_t {
    construct,    ///< A sequence of all the operands.
    insert,       ///< Operands: the sequence, a tensor, and a position or else the end.
    erase,        ///< Operands: the sequence, and a position or else the last.
    at,           ///< Operands: the sequence and a position.
    length,       ///< An int64 scalar.
    join,         ///< Concatenates the tensors along `axis`.
    stack,        ///< The same along a new axis.
    has_element,  ///< A bool scalar.
    get_element,  ///< The operand, which must be present.
  };

  /// The index that `insert`, `erase` or `at` works on. `position` may count from the end. Throws
  /// `Error` if it is out of range.
  [[nodiscard]] std::int64_t index_for(std::optional<std::int64_t> position,
                                       std::int64_t length) const;

  Kind kind;
  std::int64_t axis = 0;
};

struct Instruction {
  template <class Action>
  [[nodiscard]] const Action* as() const {
    return std::get_if<Action>(&action);
  }

  std::variant<Apply, Invoke, If, Loop, Container> action;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::string origin{};  ///< What errors call it. Empty within a function, whose call is named.
};

/// Instructions that run in order. A block sees nothing of the blocks around it but its inputs.
struct Block {
  Slot new_slot() { return slots++; }

  /// Appends an instruction, and gives the new slots of its results.
  std::vector<Slot> append(decltype(Instruction::action) action, std::vector<Slot> operands,
                           std::size_t results, std::string origin);

  /// For each slot, the index of the last instruction that reads it, or -1 if none does. The
  /// outputs count as one more instruction.
  [[nodiscard]] std::vector<int> last_readers() const;

  std::vector<Slot> inputs;
  std::vector<Instruction> instructions;
  std::vector<Slot> outputs;
  Slot slots = 0;
};

struct Program {
  struct Initializer {
    std::string name;
    OpPtr leaf;  ///< A `Parameter` or a `Constant`.
  };

  /// The shape that each input is expected to have, if one is declared. A run may differ from it.
  std::vector<std::optional<Dims>> input_shapes;
  std::vector<Initializer> initializers;

  /// Takes the inputs, and then the initializers.
  Block main;
};

}  // namespace syclone::ir
