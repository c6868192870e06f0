// Makes one graph of a decoder serve every token: caches get a capacity and are appended to in
// place, and their length becomes a value on the device. See ir/padding.hpp.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "device/target.hpp"
#include "ir/graph.hpp"
#include "syclone/session.hpp"

namespace syclone::passes {

/// An output that feeds an input in the next run, by their positions.
struct Feedback {
  auto operator<=>(const Feedback&) const = default;

  std::size_t output;
  std::size_t input;
};

/// One whose output is its input with more behind it.
struct CachePort : Feedback {
  std::int64_t axis;
  ir::Dims fresh;       ///< The shape of what a run adds.
  bool slides = false;  ///< The model would drop what has left its window.
};

std::vector<CachePort> find_caches(const ir::Graph& graph, const std::vector<Feedback>& links);

/// The type in which the target's attention reads a cache of `dtype` as it lies.
DType cache_type(DType dtype, const Target& target, Precision precision);

/// What is as long as the caches after a run. A model does not say so, but a run shows it.
struct Ties {
  auto operator<=>(const Ties&) const = default;

  std::set<std::string> symbols;  ///< Such as that of a mask's axis.
  std::set<std::size_t> inputs;   ///< Single integers that hold that length.
};

/// The symbol for how long the caches are before a run. In a shape it stands for the most that
/// their capacity allows.
inline const std::string past_symbol = "past length";

struct PaddedGraph {
  /// Its inputs are the model's, then `sizes` as an int64 vector, and an empty tensor whose first
  /// axis gives `past_symbol`. A cache's input is its whole capacity.
  ir::Graph graph;
  std::vector<ir::Dims> input_shapes;  ///< Of the model's inputs, without padding.
  ir::Dims sizes{};
  ir::Dim growth{};
  /// It serves a run only if these are not negative,
  ir::Dims limits{};
  /// these are zero, with and without padding,
  ir::Dims differences{};
  /// and these are no greater than they are with padding.
  ir::Dims extents{};
};

/// `symbols` are those of a run that it is to serve. Nothing if an op has no rule for its padding.
std::optional<PaddedGraph> pad_to_capacity(const ir::Graph& graph,
                                           const std::vector<CachePort>& caches, const Ties& ties,
                                           const ir::SymbolValues& symbols, const Target& target,
                                           Precision precision);

}  // namespace syclone::passes
