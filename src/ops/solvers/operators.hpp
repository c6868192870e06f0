// A caller's function as a value of a graph, which holds only tensors.
#pragma once

#include <memory>

#include "ir/graph.hpp"
#include "syclone/solvers.hpp"

namespace syclone::ops {

/// An int64 scalar whose memory keeps the function alive.
Tensor make_operator_token(LinearOperator apply);

/// Null unless `value` is a constant that holds such a token itself. A copy of its number, as from
/// a file, names nothing.
std::shared_ptr<const LinearOperator> find_operator_of(ir::Value value);

}  // namespace syclone::ops
