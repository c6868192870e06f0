// The operators of ai.onnx.ml keep their weights in attributes, in a list for each type.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ops/build.hpp"

namespace syclone::ops {

/// Of strings, int64 or float32.
template <class T>
Tensor vector_of(const std::vector<T>& items) {
  if constexpr (std::is_same_v<T, std::string>) {
    return Tensor::of_strings(items, {std::ssize(items)});
  } else {
    Tensor tensor = Tensor::empty(std::is_same_v<T, float> ? DType::float32 : DType::int64,
                                  {std::ssize(items)});
    std::ranges::copy(items, tensor.data<T>());
    return tensor;
  }
}

/// The first of these attributes, lists or tensors, that is there and not empty.
std::optional<Tensor> find_list(const Call& call, std::initializer_list<std::string> names);

/// The same as a constant. Throws `Error` if there is none.
Value list_attribute(const Call& call, std::initializer_list<std::string> names);

/// The numbers in the list `name`, or in the tensor `name`_as_tensor.
std::vector<double> numbers_in(const Call& call, const std::string& name);

/// The list of floats `name`, as a matrix of so many rows.
Value matrix_attribute(const Call& call, const std::string& name, std::int64_t rows);

/// The first input as [row, feature]. A vector is one row.
Value feature_rows(const Call& call);

/// The elements of a vector, which may hold strings.
Value take(Value items, Value positions);

}  // namespace syclone::ops
