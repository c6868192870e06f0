// The ONNX operators that Syclone defines in terms of its primitive ops.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/error.hpp"
#include "core/strings.hpp"
#include "ir/program.hpp"

namespace syclone::ir {

using Integers = std::vector<std::int64_t>;
using Attribute = std::variant<std::int64_t, float, std::string, Tensor, Integers,
                               std::vector<float>, std::vector<std::string>>;

using Attributes = std::map<std::string, Attribute>;

/// A node as a file will hold it, in `exported_opset`. It never runs.
struct Standard final : Op {
  Standard(std::string name, Attributes attributes, Type type)
      : name(std::move(name)), attributes(std::move(attributes)), type(std::move(type)) {}

  [[nodiscard]] Type infer(const Operands& /*operands*/) const override { return type; }

  std::string name;
  Attributes attributes;
  Type type;
};

inline constexpr int exported_opset = 22;

/// Appends a `Standard` node that gives a tensor of this type.
inline Value standard(std::string name, const Values& inputs, const Type& type,
                      Attributes attributes = {}) {
  return make<Standard>(inputs, std::move(name), std::move(attributes),
                        Type{type.dtype, type.shape, {}, type.items});
}

/// One use of an ONNX operator, already checked against its schema if the standard has one.
struct Call {
  Graph& graph;
  int opset;
  std::vector<Value> inputs;
  std::map<std::string, Attribute> attributes;
  std::size_t output_count;
  mutable std::set<std::string> heeded{};  ///< The attributes that the definition has asked for.
  const StringPool* strings = nullptr;     ///< The model's.

  /// Null if the input is omitted.
  Value operator[](std::size_t index) const {
    return index < inputs.size() ? inputs[index] : Value();
  }

  [[nodiscard]] bool has(const std::string& name) const {
    heeded.insert(name);
    return attributes.contains(name);
  }

  template <class T>
  [[nodiscard]] const T& get(const std::string& name) const {
    const T* value = has(name) ? std::get_if<T>(&attributes.at(name)) : nullptr;
    if (value == nullptr) fail("the attribute '", name, "' is missing or has the wrong type");
    return *value;
  }

  template <class T>
  [[nodiscard]] T get(const std::string& name, const T& fallback) const {
    return has(name) ? get<T>(name) : fallback;
  }

  /// Accepts an attribute that does not change the result.
  void ignore(const std::string& name) const { heeded.insert(name); }

  [[nodiscard]] std::int64_t integer(const std::string& name, std::int64_t fallback) const {
    return get(name, fallback);
  }
  [[nodiscard]] bool flag(const std::string& name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }

  /// A tensor of the model's file as a constant. Strings become their codes.
  [[nodiscard]] Value constant(const Tensor& tensor) const;

  /// A list that older opsets give as an attribute and newer ones as an input. Null if neither.
  [[nodiscard]] Value list(const std::string& name, std::size_t input) const;

  /// The same, where the graph depends on the list. Empty if omitted. May throw `Undecided`.
  [[nodiscard]] Integers fixed_list(const std::string& name, std::size_t input) const;
};

/// Builds a call's outputs.
using Definition = std::function<std::vector<Value>(const Call&)>;

/// How many inputs a definition knows of. For operators that ONNX has no schema for.
struct MaxInputs {
  std::optional<int> count{};
};

struct Operator {
  template <class Build>
  Operator(std::string_view name, Build build, MaxInputs max_inputs = {})
      : name(name),
        definition([build](const Call& call) { return std::vector<Value>{build(call)}; }),
        max_inputs(max_inputs) {}

  std::string_view name;
  Definition definition;
  MaxInputs max_inputs;
};

/// Adds operators, whose names begin with their domain and a dot unless that is the default one.
/// Each file of `src/ops` does so as the library loads.
bool register_operators(std::initializer_list<Operator> operators);

/// Adds what operators do if an input is complex.
bool register_complex_operators(std::initializer_list<Operator> operators);

bool has_complex(const Values& inputs);

/// Throws `Error` for an operator that takes no complex numbers.
const Definition& complex_definition(std::string_view name);

/// An operator that runs on the host, or the cases of one that do.
struct HostOperator {
  std::string_view name;

  /// Reads the attributes of a call that has no inputs, once for each node.
  HostFunction (*prepare)(const Call&);

  /// Null means always. Otherwise the operator has a definition too.
  bool (*is_needed)(const Attributes&, std::span<const DType> inputs) = nullptr;
};

bool register_host_operators(std::initializer_list<HostOperator> operators);

/// Null if there is none.
const HostOperator* find_host_operator(std::string_view name);

/// Null for an operator that has no definition here.
const Definition* find_operator(std::string_view name);

/// What the operator was registered with, if anything.
std::optional<int> max_inputs(std::string_view name);

std::vector<std::string> operator_names();

/// Whether an operator trusts its indices. Only traced graphs may have such.
inline bool is_unchecked(std::string_view name) { return name.starts_with("syclone.Unchecked"); }

/// Builds an operator of the default domain, as its newest version defines it.
Value invoke(std::string_view name, const std::vector<Value>& inputs,
             std::map<std::string, Attribute> attributes = {});

/// The elements of a list of integers. May throw `Undecided`.
Integers fixed_integers(Value list);

}  // namespace syclone::ir
