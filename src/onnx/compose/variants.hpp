// Parts and variants of a model, which keep its nodes as the file has them. This header does not
// include protobuf.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "onnx/io/opaque.hpp"
#include "syclone/graph.hpp"

namespace syclone::interchange {

std::map<std::string, std::string> metadata_of(const Source& source);

/// These three are as the methods of `Graph`.
std::shared_ptr<const Source> with_metadata(const Source& source,
                                            const std::map<std::string, std::string>& entries);
std::shared_ptr<const Source> with_initializers(const Source& source, const Initializers& values);
std::shared_ptr<const Source> cut(const Source& source, std::vector<std::string> outputs,
                                  const std::vector<std::string>& inputs);

/// The types of values of the main graph.
std::vector<TensorInfo> describe_values(const Source& source,
                                        const std::vector<std::string>& names);

}  // namespace syclone::interchange
