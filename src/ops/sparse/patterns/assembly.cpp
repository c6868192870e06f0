// Checks the index arrays that callers give, and puts their entries in order.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/scalar.hpp"
#include "ops/sparse/patterns/pattern.hpp"

namespace syclone {
namespace {

using sparse::IndexSpan;
using sparse::Indices;
using sparse::Memo;
using sparse::span_of;

void check_shape(std::int64_t rows, std::int64_t columns) {
  require<InputError>(0 <= rows && rows < max_elements && 0 <= columns && columns < max_elements,
                      "a sparse matrix has the shape ", Shape{rows, columns},
                      ": expected sizes from 0 to ", max_elements - 1);
}

/// An int32 copy of a vector of integers below `limit`.
Tensor read_indices(std::string_view what, const Tensor& given, std::int64_t limit) {
  const DType type = given.dtype();
  require<InputError>(given.shape().size() == 1 && is_integer(type), "the ", what, " are ", type,
                      given.shape(), ": expected a vector of integers");
  Tensor indices = Tensor::empty(DType::int32, {given.size()});
  auto* to = indices.data<std::int32_t>();
  visit_storage<false>(type, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const auto* from = given.data<const T>();
      for (std::int64_t at = 0, step = given.strides()[0], size = given.size(); at < size; ++at) {
        const T index = from[at * step];
        if (std::cmp_less(index, 0) || std::cmp_greater_equal(index, limit))
          fail<InputError>("the ", what, " have ", index, " at ", at, ": expected from 0 to ",
                           limit - 1);
        to[at] = static_cast<std::int32_t>(static_cast<std::make_unsigned_t<T>>(index));
      }
    }
  });
  return indices;
}

bool is_in_order(IndexSpan offsets, IndexSpan indices) {
  for (std::size_t row = 0; row + 1 < offsets.size(); ++row) {
    const auto end = indices.begin() + offsets[row + 1];
    if (std::adjacent_find(indices.begin() + offsets[row], end, std::greater_equal()) != end)
      return false;
  }
  return true;
}

/// `order` lists the given entries row by row, and `offsets` says where each row begins in it.
Assembly sort_rows(std::int32_t columns, IndexSpan offsets, IndexSpan indices, Indices order) {
  sparse::PatternWriter writer;
  Indices starts;
  for (std::size_t row = 0; row + 1 < offsets.size(); ++row) {
    std::sort(order.begin() + offsets[row], order.begin() + offsets[row + 1],
              [&](auto a, auto b) { return std::pair(indices[a], a) < std::pair(indices[b], b); });
    for (std::int32_t at = offsets[row]; at < offsets[row + 1]; ++at) {
      if (at > offsets[row] && indices[order[at]] == indices[order[at - 1]]) continue;
      writer.add(indices[order[at]]);
      starts.push_back(at);
    }
    writer.end_row();
  }
  starts.push_back(offsets.back());
  return {writer.finish(columns),
          Memo::intern(offsets.back(), sparse::tensor_of(starts), sparse::tensor_of(order))};
}

void require_on_host(const Tensor& a, const Tensor& b) {
  require<InputError>(a.device() == DeviceId{} && b.device() == DeviceId{},
                      "a sparse matrix's indices must be on the host");
}

}  // namespace

Assembly Pattern::of_rows(std::int64_t rows, std::int64_t columns, const Tensor& given_offsets,
                          const Tensor& given_indices) {
  check_shape(rows, columns);
  require_on_host(given_offsets, given_indices);
  const Tensor indices = read_indices("column indices", given_indices, columns);
  const Tensor offsets = read_indices("row offsets", given_offsets, indices.size() + 1);
  const IndexSpan starts = span_of(offsets);
  require<InputError>(std::ssize(starts) == rows + 1, "there are ", starts.size(),
                      " row offsets for ", rows, " rows: expected ", rows + 1);
  require<InputError>(starts.front() == 0 && starts.back() == indices.size(),
                      "the row offsets run from ", starts.front(), " to ", starts.back(),
                      ": expected from 0 to ", indices.size());
  const auto drop = std::ranges::is_sorted_until(starts);
  require<InputError>(drop == starts.end(), "the row offsets decrease at ", drop - starts.begin());

  if (is_in_order(starts, span_of(indices)))
    return {Memo::intern(to_int32(columns), offsets, indices), std::nullopt};
  Indices order(indices.size());
  std::iota(order.begin(), order.end(), 0);
  return sort_rows(to_int32(columns), starts, span_of(indices), std::move(order));
}

Assembly Pattern::of_coordinates(std::int64_t rows, std::int64_t columns, const Tensor& row_indices,
                                 const Tensor& column_indices) {
  check_shape(rows, columns);
  require_on_host(row_indices, column_indices);
  const Tensor owners = read_indices("row indices", row_indices, rows);
  const Tensor indices = read_indices("column indices", column_indices, columns);
  require<InputError>(owners.size() == indices.size(), "there are ", owners.size(),
                      " row indices and ", indices.size(), " column indices");
  Indices offsets(rows + 1);
  for (const std::int32_t row : span_of(owners)) ++offsets[row + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  if (std::ranges::is_sorted(span_of(owners)) && is_in_order(offsets, span_of(indices)))
    return {Memo::intern(to_int32(columns), sparse::tensor_of(offsets), indices), std::nullopt};
  Indices order(indices.size());
  Indices next = offsets;
  for (std::int32_t entry = 0; const std::int32_t row : span_of(owners))
    order[next[row]++] = entry++;
  return sort_rows(to_int32(columns), offsets, span_of(indices), std::move(order));
}

}  // namespace syclone
