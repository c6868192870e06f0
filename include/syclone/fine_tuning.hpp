// Preparing a pretrained model for another task.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "syclone/graph.hpp"

namespace syclone {

/// The product or 1 x 1 convolution that gives a classifier's scores.
struct LastLayer {
  std::string features;  ///< The value that it reads, at which `Graph::cut` can end the model.
  std::int64_t classes = 0;
  bool is_convolution = false;
};

/// Looks back from an output through softmax, reshapes and a bias.
std::optional<LastLayer> find_last_layer(const Graph& model, const std::string& output);

struct LoraOptions {
  int rank = 8;

  /// Paths of modules, or ends of those, with * and ? as wildcards. Each must match a product with
  /// a weight. Without any, all such products but the last layer get adapters.
  std::vector<std::string> targets{};
  std::optional<double> alpha{};  ///< Adapters are scaled by alpha / rank. Default: twice the rank.
  std::uint64_t seed = 0;
};

/// Adds x A^T B^T to each target's result. "MODULE.lora_A.weight" is drawn and
/// "MODULE.lora_B.weight" is zero, so the results stay. A `Trainer` trains only those, and a head
/// that is new.
Graph lora(const Graph& model, const LoraOptions& options = {});

/// Adds adapters into their weights. Those stay whose weight is quantised, or has another use too.
Graph merge_adapters(const Graph& model);

}  // namespace syclone
