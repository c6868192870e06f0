// All that the next step of training depends on.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "train/buckets.hpp"
#include "train/variables.hpp"

namespace syclone::train {

struct State {
  void save(const std::filesystem::path& path, const std::string& note) const;

  /// Gives the note.
  std::string load(const std::filesystem::path& path);

  std::string optimizer;
  std::vector<Variable> variables;
  std::optional<Buckets> buckets;  ///< If an update is more than one step of one rank.
  std::uint64_t seed = 0;
  std::int64_t steps = 0;
  std::int64_t updates = 0;

  /// The steps since the last update, and how many terms their losses had.
  std::int64_t pending = 0;
  double pending_count = 0;
};

}  // namespace syclone::train
