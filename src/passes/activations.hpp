// Finds the activations that kernels can apply.
#pragma once

#include <optional>

#include "ops/kernels/epilogue.hpp"
#include "passes/rewrite.hpp"

namespace syclone::passes {

struct Activated {
  Value x;
  Activation activation;
};

/// The activation that ends at the site, if nothing else uses its operand or any step of it.
std::optional<Activated> read_activation(const Site& site);

/// Nothing if no single activation does what both do in turn.
std::optional<Activation> compose(const Activation& first, const Activation& second);

}  // namespace syclone::passes
