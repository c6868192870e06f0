// Which of a model's float initializers are its parameters.
#pragma once

#include <map>
#include <set>
#include <string>

#include "core/shape.hpp"
#include "onnx/training/uses.hpp"

namespace syclone::train {

/// Goes by the exporter's notes, and else by role, name and values. docs/training.md has the rules.
bool is_parameter(const std::string& name, const interchange::WeightUse& use,
                  const ir::StoredTensor& tensor);

/// The axes along which an exporter has expanded a parameter, such as a class token over the batch.
Axes find_expanded_axes(const interchange::WeightUse& use, const ir::StoredTensor& tensor);

/// An exporter's copy of a parameter, which follows it through training.
struct Tie {
  std::string original;
  bool is_transposed = false;
};

using Ties = std::map<std::string, Tie>;

/// Finds the copies among `parameters`, such as a language model's head beside its embedding.
Ties find_ties(const std::set<std::string>& parameters, const interchange::WeightUses& uses,
               const interchange::Initializers& initializers);

}  // namespace syclone::train
