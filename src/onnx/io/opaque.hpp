// What the layers above may know of a model's file. Like the other headers that they use, this one
// does not include protobuf.
#pragma once

#include <map>
#include <string>

#include "ir/stored.hpp"
#include "syclone/graph.hpp"

namespace syclone::interchange {

struct Source;

using Initializers = std::map<std::string, ir::StoredTensor>;

/// Those of the main graph.
const Initializers& initializers_of(const Source& source);

/// How often it uses each operator.
const std::map<std::string, int>& operators_of(const Source& source);

/// The same for the nodes that only the host can run.
std::map<std::string, int> host_operators_of(const Source& source);

ModelInfo info_of(const Source& source);

}  // namespace syclone::interchange
