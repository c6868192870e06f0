// Sparsity as a property of a value: what ONNX's operators mean when an operand has it.
#pragma once

#include "ops/sparse/sparse.hpp"

namespace syclone::ops {

/// A value that stands for a sparse tensor. Only definitions see it, and they take it apart again.
Value as_value(const Sparse& matrix);

/// Nothing for a dense or a null value.
std::optional<Sparse> as_sparse(Value value);

/// The same in compressed rows. Throws `Error` for a sparse tensor of another order.
std::optional<Sparse> as_matrix(Value value);

/// Throws `Error` unless the call's input is a sparse matrix.
Sparse sparse_input(const Call& call, std::size_t index);

/// For a call with a sparse operand. Throws `Error` for an operator that would make it dense.
ir::Definition find_sparse_definition(const std::string& name);

}  // namespace syclone::ops
