// Between what a model declares of its inputs and outputs, and the types in its graph.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "ir/graph.hpp"

namespace syclone::ir {

/// Gives a model's inputs their symbolic shapes. Axes of one name share a symbol.
class InputShapes {
 public:
  Dims of(const TensorInfo& input);

 private:
  Dim new_symbol(const std::string& hint);

  std::map<std::string, Dim> named_;
  std::set<std::string> identifiers_;
};

/// Sizes that the inputs decide are named by their formulas.
TensorInfo describe(const std::string& name, const Type& type);

/// Throws `Error` for a port of strings or maps, which only a session of a file's model can serve.
void require_numbers(std::span<const TensorInfo> ports);

}  // namespace syclone::ir
