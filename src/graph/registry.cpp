#include "graph/registry.hpp"

namespace syclone::ir {
namespace {

std::map<std::string_view, Definition>& definitions() {
  static std::map<std::string_view, Definition> table;
  return table;
}

}  // namespace

Value Call::list(const std::string& name, std::size_t input) const {
  return has(name) ? graph.integers(get<Integers>(name)) : (*this)[input];
}

Integers Call::fixed_list(const std::string& name, std::size_t input) const {
  const Value values = list(name, input);
  if (!values) return {};
  const Dims elements = values.type().integers();
  require(all_constant(elements), "'", name, "' must be a constant of the model");
  return to_shape(elements);
}

bool register_operators(std::initializer_list<Operator> operators) {
  for (const Operator& entry : operators) definitions().emplace(entry.name, entry.definition);
  return true;
}

const Definition* find_operator(std::string_view name) {
  const auto found = definitions().find(name);
  return found == definitions().end() ? nullptr : &found->second;
}

}  // namespace syclone::ir
