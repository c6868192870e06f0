// Which weights a trainer changes: the model's parameters, as the caller's patterns narrow them.
#pragma once

#include <map>
#include <set>
#include <string>

#include "syclone/trainer.hpp"
#include "train/parameters/parameters.hpp"

namespace syclone::train {

struct Selection {
  /// Throws `Error` for a pattern that matches nothing.
  Selection(const interchange::Source& source, const TrainerOptions& options);

  /// A tied copy is in the same sets as its original.
  std::set<std::string> trained;
  std::set<std::string> left_alone;  ///< By `frozen` or `trainable`, so a statistic stays too.
  std::set<std::string> constants;   ///< Float initializers that are no parameters.
  Ties ties;
  std::map<std::string, Axes> expanded_axes;  ///< For each that is trained.
};

}  // namespace syclone::train
