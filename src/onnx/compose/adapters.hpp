// Low-rank adapters, as standard nodes beside a model's own. This header does not include protobuf.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "onnx/io/opaque.hpp"
#include "syclone/fine_tuning.hpp"

namespace syclone::interchange {

/// These three are as their public namesakes.
std::optional<LastLayer> find_last_layer(const Source& source, const std::string& output);
std::shared_ptr<const Source> add_adapters(const Source& source, const LoraOptions& options);
std::shared_ptr<const Source> merge_adapters(const Source& source);

bool has_adapters(const Source& source);

/// The weights of the adapters, and of a new head beside them. Empty without adapters.
std::set<std::string> find_adapted_weights(const Source& source);

}  // namespace syclone::interchange
