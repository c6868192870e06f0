// How a model uses its float initializers, which tells its parameters from its constants.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "onnx/io/opaque.hpp"
#include "onnx/training/provenance.hpp"

namespace syclone::interchange {

/// In rising order of how surely it is a parameter's.
enum class WeightRole : std::uint8_t {
  setting,        ///< Of an operator, such as a bound, an exponent or a running statistic.
  input_scaling,  ///< A vector that shifts or scales one of the model's inputs.
  term,           ///< Any other operand.
  embedding,
  factor,  ///< Of a product, a convolution or a recurrent layer.
  scale,   ///< Of a norm, or the slope of a PRelu.
  bias,
};

struct WeightUse {
  Provenance provenance = Provenance::unknown;
  WeightRole role = WeightRole::setting;  ///< The highest of all its uses.
  std::set<std::string> sources;          ///< The module's tensors that it was computed from.
  std::set<std::string> modules;          ///< Those that read it.
};

struct WeightUses {
  std::map<std::string, WeightUse> weights;
  bool has_batch_norms = false;
};

/// Looks through views, into subgraphs and into functions.
WeightUses find_weight_uses(const Source& source);

/// The names that the output of this position depends on.
std::set<std::string> find_needed(const Source& source, std::size_t output);

}  // namespace syclone::interchange
