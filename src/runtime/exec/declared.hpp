// Holding what callers give against what a model declares.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "syclone/graph.hpp"
#include "syclone/tensor.hpp"

namespace syclone::runtime {

/// Throws `Error`, which lists the names, if there is no such `kind` of port.
const TensorInfo& find_port(const std::string& name, const std::vector<TensorInfo>& ports,
                            std::string_view kind);

/// Throws `Error` unless the rank and the fixed sizes fit.
void check_shape(const TensorInfo& input, const Shape& shape);

/// Throws `Error` unless a session on `device` can take `feed` for `input`.
void check_feed(const TensorInfo& input, const Datum& feed, DeviceId device);

/// Throws `Error` unless a session on `device` can write to all of `out`.
void check_out(const Tensors& out, DeviceId device);

/// What a state holds for `input` before its first run: zeros, with the sizes that `feeds` give to
/// the same names. Of other open axes, the first is the feeds' batch and the rest are empty.
Tensor initial_state(const TensorInfo& input, const std::vector<TensorInfo>& inputs,
                     const Data& feeds);

}  // namespace syclone::runtime
