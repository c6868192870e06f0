// What each input and output of a decoder is for, by the names that exporters give them.
#pragma once

#include <optional>
#include <vector>

#include "ir/model.hpp"
#include "runtime/state/specialize.hpp"

namespace syclone::generate {

enum class Role : std::uint8_t {
  ids,
  mask,
  positions,
  cache_positions,
  token_types,
  logit_count,
  use_cache,
  state,    ///< An output feeds it in the next step.
  context,  ///< The caller feeds it.
};

struct Ports {
  /// Throws `Error` for a model that is no decoder with a cache.
  explicit Ports(const ir::Model& model);

  /// Whether a model has the ids, the logits and a cache.
  static bool fit(const ir::Model& model);

  [[nodiscard]] bool has(Role role) const { return std::ranges::count(roles, role) != 0; }
  [[nodiscard]] runtime::Flags flags(bool uses_cache) const;

  /// Inputs without elements, whose shapes are those of one sequence's token at `length`.
  [[nodiscard]] runtime::StepInputs sample(const ir::Model& model, std::int64_t length) const;

  std::vector<Role> roles;  ///< Of each input.
  std::vector<passes::Feedback> links;
  std::size_t logits = 0;
};

}  // namespace syclone::generate
