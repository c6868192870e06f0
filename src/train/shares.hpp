// Dividing a batch between ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "distributed/ranks.hpp"
#include "ir/graph.hpp"

namespace syclone::train {

/// For each input, the axis that counts samples. That is the open one with a name like "batch", or
/// else the first.
std::vector<std::optional<std::int64_t>> find_batch_axes(const ir::Graph& model);

/// Equal for equal batches on the host. For one on a device, `rank` makes it differ from all
/// others.
std::uint64_t fingerprint(const std::vector<Tensor>& batch, int rank);

/// Cuts the model's inputs, and the labels of its `output` after them, down to this rank's run of
/// the samples, which may be empty.
void divide_batch(const ir::Graph& model, std::size_t output,
                  const std::vector<std::optional<std::int64_t>>& batch_axes, const Ranks& ranks,
                  std::vector<Tensor>& batch);

}  // namespace syclone::train
