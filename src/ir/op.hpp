// What a primitive op defines.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "core/view.hpp"
#include "ir/dim.hpp"

namespace syclone {
class Lowering;
}  // namespace syclone

namespace syclone::ir {

class Value;
class Padding;
struct Batching;
struct Pullback;

using Values = std::vector<Value>;

/// Integer tensors up to this size may be shape arithmetic, so their elements are tracked.
inline constexpr std::int64_t max_tracked_elements = 64;

struct Type {
  DType dtype = DType::float32;
  Dims shape;
  std::optional<Dims> elements{};  ///< In row-major order, where known before the run.
  std::vector<Type> items{};       ///< Of an op with several results, which is otherwise a scalar.

  bool operator==(const Type&) const = default;

  [[nodiscard]] std::int64_t rank() const { return std::ssize(shape); }

  /// The elements of an operand that holds sizes or positions; unknowns where they are not known.
  [[nodiscard]] Dims integers() const;
};

/// Whether `Type::elements` can describe a tensor of this type.
bool is_trackable(const Type& type);

/// The types of an op's operands.
class Operands {
 public:
  void push_back(const Type& type) { types_.push_back(&type); }
  void clear() { types_.clear(); }
  [[nodiscard]] std::size_t size() const { return types_.size(); }
  const Type& operator[](std::size_t index) const { return *types_.at(index); }

 private:
  std::vector<const Type*> types_;
};

/// What an op needs of an operand.
enum class Role : std::uint8_t {
  data,      ///< Its elements, on the device.
  integers,  ///< Its elements, while planning: they decide the result's shape.
  shape,     ///< Its shape alone.
};

class Op;
using OpPtr = std::shared_ptr<const Op>;

/// An immutable operation with its attributes.
class Op {
 public:
  virtual ~Op() = default;

  /// The result's type. Throws `Error` for operands that cannot fit, whatever the symbols are.
  [[nodiscard]] virtual Type infer(const Operands& operands) const = 0;

  /// What back ends register their lowerings under. By default, each class is a kind.
  [[nodiscard]] virtual std::string_view kind() const { return typeid(*this).name(); }

  /// Launches kernels for concrete shapes, unless a back end has a lowering of its own, and returns
  /// where the result lies.
  /// Not called for an empty result, or one whose elements `infer` has given.
  virtual View lower(Lowering& lowering) const;

  /// The gradient of each operand, or null for none. The list may end early, and may hold more than
  /// is wanted. By default, `decompose` is differentiated.
  [[nodiscard]] virtual Values gradients(const Pullback& p) const;

  /// The result for many samples at once. Null, as by default, has `vmap` take the op's
  /// decomposition, or else loop over the samples.
  [[nodiscard]] virtual Value batched(const Batching& batch) const;

  /// The result for operands that are padded along an axis whose size only the device knows. Null,
  /// as by default, has each size planned on its own.
  [[nodiscard]] virtual Value padded(Padding& padding) const;

  /// Builds the same result from other ops, which lead to `Standard` ones in the end. `result` is a
  /// node of this op.
  [[nodiscard]] virtual Value decompose(Value result) const;

  /// A cheaper form of a node with these operands, by what is known of them. Else null.
  [[nodiscard]] virtual Value simplified(const Values& operands) const;

  [[nodiscard]] virtual Role role(std::size_t /*operand*/) const { return Role::data; }

  /// Whether the result consists of the first operand's elements, stored as they are there.
  /// All other ops read and write floats in whatever storage type they are given.
  [[nodiscard]] virtual bool only_moves() const { return false; }

  /// Whether its result stays about as large as its operands, and so can be stored as they are.
  [[nodiscard]] virtual bool keeps_magnitude() const { return false; }

  /// How many of its first operands it multiplies, which may therefore be stored as factors are.
  [[nodiscard]] virtual int factors() const { return 0; }

  /// Whether it gives positions that comparisons decide. Like a truth, those have no gradient.
  [[nodiscard]] virtual bool only_chooses() const { return false; }

  /// Whether its kernels compute in float64 even if no operand or result has that type.
  [[nodiscard]] virtual bool needs_float64() const { return false; }

  /// Whether some elements of a matrix that it gives can be computed without the rest. The matrix
  /// may then be past the limit of size, unless an output needs it.
  [[nodiscard]] virtual bool can_be_sampled() const { return false; }

  /// Whether its operands may be complex. Arithmetic is written in their parts.
  [[nodiscard]] virtual bool takes_complex() const { return false; }

  /// Whether each run gives another result, whatever the operands are.
  [[nodiscard]] virtual bool is_random() const { return false; }

  /// Whether it is a branch or a loop, which holds graphs and which the host drives.
  [[nodiscard]] virtual bool is_control_flow() const { return false; }

  /// The axis along which its result is its operands side by side, if that is what it is.
  [[nodiscard]] virtual std::optional<std::int64_t> joined_axis() const { return std::nullopt; }

  /// The op that does the same to operands whose axis `i` is this op's axis `permutation[i]`.
  [[nodiscard]] virtual OpPtr permuted(const Axes& /*permutation*/) const { return nullptr; }

  /// Whether an operand's axes are the result's. `permuted` leaves the others as they are.
  [[nodiscard]] virtual bool shares_axes(std::size_t operand) const {
    return role(operand) == Role::data;
  }
};

/// An op that stands for a composition of others. It stays whole where a back end has a lowering
/// for it, and is replaced by the composition elsewhere.
class FusedOp : public Op {
 public:
  /// Builds the composition, which defines what the op means.
  [[nodiscard]] virtual Value expand(std::span<const Value> operands) const = 0;

  [[nodiscard]] Value decompose(Value result) const override;
};

}  // namespace syclone::ir
