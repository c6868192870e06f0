#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "syclone/graph.hpp"
#include "syclone/pattern.hpp"
#include "syclone/solvers.hpp"
#include "syclone/tensor.hpp"
#include "syclone/weight.hpp"

namespace syclone {

using Attribute = std::variant<std::int64_t, float, std::string, Tensor, std::vector<std::int64_t>,
                               std::vector<float>, std::vector<std::string>>;

/// Makes a graph of ONNX's operators, in opset 22, without a file. Values are known by their names.
/// A call that does not fit throws `Error` at once, and adds nothing.
class Builder {
 public:
  Builder();
  Builder(Builder&&) noexcept;
  Builder& operator=(Builder&&) noexcept;
  ~Builder();

  TensorInfo input(const TensorInfo& info);

  /// These two take a copy of `value`.
  TensorInfo weight(const std::string& name, const Weight& value);
  TensorInfo constant(const Tensor& value);

  /// A sparse tensor with the vector `values` as its entries. Operators that take one choose their
  /// kernels and their result's pattern by it. As an output, it gives its values.
  TensorInfo sparse(const Pattern& pattern, const std::string& values);

  /// A value that an iterative solve takes as its matrix or its preconditioner. The graph keeps
  /// `apply`, and a run calls it on its own thread.
  TensorInfo linear_operator(LinearOperator apply);

  /// Nothing for a dense value.
  [[nodiscard]] std::optional<Pattern> pattern_of(const std::string& value) const;

  /// An input that is "" is left out.
  std::vector<TensorInfo> call(const std::string& name, const std::vector<std::string>& inputs,
                               const std::map<std::string, Attribute>& attributes = {},
                               int outputs = 1);

  /// Adds a whole model, with a value for each of its inputs, and gives its outputs. Its nodes and
  /// weights keep their names, or get a number if those are taken. Calls share equal weights.
  std::vector<TensorInfo> call(const Graph& model, const std::vector<std::string>& inputs);

  /// Each pair is an output's name, and the value that it gives.
  [[nodiscard]] Graph finish(const std::vector<std::pair<std::string, std::string>>& outputs) const;

  /// The same computation with new names for all of its inputs, and with only `outputs`. Each pair
  /// is an output's new name, and its old one.
  static Graph with_ports(const Graph& model, const std::vector<std::string>& inputs,
                          const std::vector<std::pair<std::string, std::string>>& outputs);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace syclone
