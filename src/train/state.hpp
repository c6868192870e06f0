// All that the next step of training depends on.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "train/buckets.hpp"
#include "train/variables.hpp"

namespace syclone::train {

struct State {
  /// Makes these the variables, and gives them tensors. One that is there already keeps its own.
  void arrange(std::vector<Variable> wanted);

  /// Calls `visit` with a host copy of each initializer that may differ from the file's.
  void for_each_weight(const std::function<void(const std::string&, const Tensor&)>& visit) const;

  /// Throws `InputError`, and changes nothing, unless each is a variable's.
  void set_weights(const Tensors& weights) const;

  Device& device;
  Ranks* ranks;
  int accumulate;
  std::string optimizer{};
  int optimizer_states = 0;  ///< For each parameter.

  std::vector<Variable> variables{};
  std::optional<Buckets> buckets{};  ///< If an update is more than one step of one rank.
  Tensors held{};                    ///< Initializers that no longer train, but once did.

  /// The identities of the model that training began from, and of those that it has saved.
  std::set<std::uint64_t> lineage{};

  std::uint64_t seed = 0;
  std::int64_t steps = 0;
  std::int64_t updates = 0;

  /// The steps since the last update, and how many terms their losses had.
  std::int64_t pending = 0;
  double pending_count = 0;
};

}  // namespace syclone::train
