#include "ir/registry.hpp"

#include <algorithm>
#include <limits>

namespace syclone::ir {
namespace {

std::map<std::string_view, Operator>& registered() {
  static std::map<std::string_view, Operator> table;
  return table;
}

std::map<std::string_view, Definition>& registered_for_complex() {
  static std::map<std::string_view, Definition> table;
  return table;
}

std::map<std::string_view, HostOperator>& registered_for_host() {
  static std::map<std::string_view, HostOperator> table;
  return table;
}

}  // namespace

Value Call::constant(const Tensor& tensor) const {
  if (tensor.dtype() != DType::string) return graph.constant(tensor);
  require(strings != nullptr, "strings work only in a model that is read from ONNX");
  return graph.constant(strings->codes_of(tensor));
}

Value Call::list(const std::string& name, std::size_t input) const {
  return has(name) ? graph.integers(get<Integers>(name)) : (*this)[input];
}

Integers Call::fixed_list(const std::string& name, std::size_t input) const {
  const Value values = list(name, input);
  return values ? fixed_integers(values) : Integers();
}

Integers fixed_integers(Value list) { return to_shape(list.type().integers()); }

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, entry] : registered()) names.emplace_back(name);
  for (const auto& [name, entry] : registered_for_host()) {
    if (!registered().contains(name)) names.emplace_back(name);
  }
  return names;
}

Value invoke(std::string_view name, const std::vector<Value>& inputs,
             std::map<std::string, Attribute> attributes) {
  const Call call{inputs.front().graph(), std::numeric_limits<int>::max(), inputs,
                  std::move(attributes), 1};
  return (has_complex(inputs) ? complex_definition(name) : registered().at(name).definition)(call)
      .front();
}

bool register_complex_operators(std::initializer_list<Operator> operators) {
  for (const Operator& entry : operators)
    registered_for_complex().emplace(entry.name, entry.definition);
  return true;
}

bool has_complex(const Values& inputs) {
  return std::ranges::any_of(inputs, [](Value x) { return x && is_complex(x.dtype()); });
}

const Definition& complex_definition(std::string_view name) {
  const auto found = registered_for_complex().find(name);
  require(found != registered_for_complex().end(), no_complex);
  return found->second;
}

bool register_operators(std::initializer_list<Operator> operators) {
  for (const Operator& entry : operators) registered().emplace(entry.name, entry);
  return true;
}

bool register_host_operators(std::initializer_list<HostOperator> operators) {
  for (const HostOperator& entry : operators) registered_for_host().emplace(entry.name, entry);
  return true;
}

const HostOperator* find_host_operator(std::string_view name) {
  const auto found = registered_for_host().find(name);
  return found == registered_for_host().end() ? nullptr : &found->second;
}

const Definition* find_operator(std::string_view name) {
  const auto found = registered().find(name);
  return found == registered().end() ? nullptr : &found->second.definition;
}

std::optional<int> max_inputs(std::string_view name) {
  const auto found = registered().find(name);
  return found == registered().end() ? std::nullopt : found->second.max_inputs.count;
}

}  // namespace syclone::ir
