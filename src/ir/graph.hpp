// The graph that every front end builds and every pass rewrites.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "ir/op.hpp"
#include "ir/stored.hpp"
#include "syclone/graph.hpp"

namespace syclone::ir {

/// A node's position in its graph. Operands come before their users.
using NodeId = std::int32_t;

inline constexpr std::string_view no_complex =
    "it takes no complex numbers: apply it to their real and imaginary parts";

/// The earliest time at which a value can be computed.
enum class Stage : std::uint8_t {
  constant,  ///< From literals alone.
  weights,   ///< Once per version of the weights.
  plan,      ///< Once the inputs' shapes are known.
  run,
};

struct Node {
  OpPtr op;
  std::vector<NodeId> inputs;
  Type type;
  Stage stage;
  std::string origin;  ///< What errors call it, such as "node 'conv1' (Conv)".

  template <class T>
  [[nodiscard]] const T* as() const {
    return dynamic_cast<const T*>(op.get());
  }

  /// Whether it is the same in every run, until a weight changes.
  [[nodiscard]] bool is_fixed() const { return stage <= Stage::weights; }

  /// The number that a constant of one element holds.
  [[nodiscard]] std::optional<double> scalar() const;
};

/// An op without operands, whose value the planner provides.
struct Leaf : Op {
  Leaf(Type type, Stage stage) : type(std::move(type)), stage(stage) {}
  [[nodiscard]] Type infer(const Operands& /*operands*/) const override { return type; }

  Type type;
  Stage stage;
};

/// The graph's input of this position.
struct Input final : Leaf {
  Input(Type type, std::size_t position) : Leaf(std::move(type), Stage::run), position(position) {}
  std::size_t position;
};

struct Constant final : Leaf {
  explicit Constant(Tensor tensor);
  Tensor tensor;
};

/// A named weight. Passes see its type alone, since a session may replace its value.
struct Parameter final : Leaf {
  Parameter(std::string name, StoredTensor initial);

  /// A large constant, which is stored and packed as a weight is, but which users cannot name.
  explicit Parameter(StoredTensor value);

  std::string name;
  StoredTensor initial;
  bool is_anonymous = false;
};

/// Integers that the inputs' shapes decide: all that remains of a model's shape arithmetic.
struct Sizes final : Leaf {
  explicit Sizes(Type type) : Leaf(std::move(type), Stage::plan) {}
};

/// One result of an op that has several.
struct Item final : Op {
  explicit Item(std::size_t index) : index(index) {}

  [[nodiscard]] Type infer(const Operands& operands) const override {
    return operands[0].items.at(index);
  }

  std::size_t index;
};

/// Has its operands as its results. An `Item` of it is that operand, so it never runs.
struct Tuple final : Op {
  [[nodiscard]] Type infer(const Operands& operands) const override;
};

class Graph;

/// A node of a graph that is being built. A null value stands for an omitted operand.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  bool operator==(const Value&) const = default;

  [[nodiscard]] Graph& graph() const {
    require(graph_ != nullptr, "a required input is missing");
    return *graph_;
  }
  [[nodiscard]] NodeId id() const { return id_; }
  [[nodiscard]] const Node& node() const;
  [[nodiscard]] const Type& type() const { return node().type; }
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] const Dims& shape() const { return type().shape; }
  [[nodiscard]] std::int64_t rank() const { return type().rank(); }

  [[nodiscard]] Value input(std::size_t index) const { return {*graph_, node().inputs.at(index)}; }
  [[nodiscard]] std::vector<Value> inputs() const;

  template <class T>
  [[nodiscard]] const T* as() const {
    return node().as<T>();
  }

  [[nodiscard]] std::optional<double> scalar() const { return node().scalar(); }

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = -1;
};

/// An input or output: what the model declares, and the node.
struct Port {
  TensorInfo info;
  NodeId node;
};

class Graph {
 public:
  /// Appends a node and infers its type. Shape arithmetic is folded on the spot.
  Value add(OpPtr op, const std::vector<Value>& inputs = {});

  Value add_input(const TensorInfo& info, const Dims& shape);
  void add_output(const TensorInfo& info, Value value);
  Value constant(const Tensor& tensor);
  Value scalar(double value, DType dtype);

  /// An int64 vector.
  Value integers(const std::vector<std::int64_t>& values);
  /// The same of sizes that the symbols decide.
  Value sizes(const Dims& values);

  /// Sets the origin of the nodes that are added from now on.
  void set_origin(std::string origin) { origin_ = std::move(origin); }

  [[nodiscard]] const std::string& origin() const { return origin_; }

  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  [[nodiscard]] const std::vector<Port>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return outputs_; }

  /// Whether an output depends on a node of which `holds` is true.
  [[nodiscard]] bool needs(bool (Op::*holds)() const) const;

  /// For each node, how many outputs and operands of live nodes it is. Zero means that it is dead.
  [[nodiscard]] std::vector<int> use_counts() const;

 private:
  std::deque<Node> nodes_;  // References to nodes outlive additions.
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<NodeId> oversized_;  // See `Op::can_be_sampled`.
  std::string origin_;
};

inline const Node& Value::node() const { return graph()[id_]; }

/// Appends `T(attributes...)` to the graph of its operands.
template <class T, class... Attributes>
Value make(const std::vector<Value>& operands, Attributes&&... attributes) {
  return operands.front().graph().add(std::make_shared<T>(std::forward<Attributes>(attributes)...),
                                      operands);
}

/// The items of a value with several results, or else the value alone.
Values results_of(Value value);

/// Appends the live nodes of `part` to `graph`, with `inputs` for its own, and gives its outputs.
Values splice(const Graph& part, Graph& graph, const Values& inputs);

/// The type of a dense host tensor, with its elements if they can be tracked.
Type type_of(const Tensor& tensor);

/// The host tensor of a type whose elements are constants.
Tensor tensor_of(const Type& type);

/// Throws `Error` for a type past the limits of rank and size.
void check_limits(const Type& type);

}  // namespace syclone::ir
