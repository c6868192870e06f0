// Checks the index arrays that callers give, and puts their entries in order.
#include <algorithm>
#include <bit>
#include <utility>

#include "core/scalar.hpp"
#include "ops/sparse/patterns/coordinates.hpp"

namespace syclone {
namespace {

using sparse::IndexSpan;
using sparse::Ranges;
using sparse::span_of;

void check_shape(const Shape& shape) {
  const auto fits = [](std::int64_t size) { return 0 <= size && size < max_elements; };
  require<InputError>(!shape.empty() && std::ranges::all_of(shape, fits), "a sparse ",
                      shape.size() == 2 ? "matrix" : "tensor", " has the shape ", shape,
                      ": expected sizes from 0 to ", max_elements - 1);
}

/// Copies them, and tells whether all are from 0 to under `limit`. It has no branch, to vectorise.
template <class T>
bool narrow(const T* from, std::int64_t step, std::span<std::int32_t> to, std::int64_t limit) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  const auto last = static_cast<Bits>(limit - 1);
  Bits signs = 0;
  for (std::int64_t at = 0; at < std::ssize(to); ++at) {
    const auto index = static_cast<Bits>(+from[at * step]);
    signs |= index | (last - index);
    to[at] = static_cast<std::int32_t>(index);
  }
  return std::countl_one(signs) == 0;
}

/// An int32 copy of a vector of integers below `limit`.
Tensor read_indices(std::string_view what, const Tensor& given, std::int64_t limit) {
  const DType type = given.dtype();
  require<InputError>(given.device() == DeviceId{}, "the ", what, " must be on the host");
  require<InputError>(given.shape().size() == 1 && is_integer(type), "the ", what, " are ", type,
                      given.shape(), ": expected a vector of integers");
  const sparse::IndexArray indices(given.size());
  visit_storage<false>(type, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const T* const from = given.data<const T>();
      const std::int64_t step = given.strides()[0];
      Ranges(given.size()).run([&](std::int64_t, std::int32_t at, std::int32_t end) {
        if (narrow(from + at * step, step, {indices.data + at, indices.data + end}, limit)) return;
        for (; at < end; ++at) {
          const T index = from[at * step];
          require<InputError>(std::cmp_greater_equal(index, 0) && std::cmp_less(index, limit),
                              "the ", what, " have ", index, " at ", at, ": expected from 0 to ",
                              limit - 1);
        }
      });
    }
  });
  return indices.tensor;
}

/// Whether the columns rise within each of these rows: all their falls are where a row begins.
bool are_in_order(IndexSpan starts, IndexSpan indices, std::int32_t row, std::int32_t end) {
  const std::int64_t first = starts[row];
  const std::int64_t last = starts[end];
  std::int32_t falls = 0;
  for (std::int64_t at = first + 1; at < last; ++at)
    falls += indices[at - 1] >= indices[at] ? 1 : 0;
  for (; row < end; ++row) {
    const std::int32_t at = starts[row];
    if (first < at && at < starts[row + 1]) falls -= indices[at - 1] >= indices[at] ? 1 : 0;
  }
  return falls == 0;
}

Assembly assemble_matrix(const sparse::Coordinates& coordinates) {
  const auto [listed, sources] = assemble(coordinates);
  return {listed.compressed(), sources};
}

}  // namespace

Assembly Pattern::of_rows(std::int64_t rows, std::int64_t columns, const Tensor& given_offsets,
                          const Tensor& given_indices) {
  check_shape({rows, columns});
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

  const Ranges ranges = Ranges::of_rows(starts);
  const std::vector disorders = ranges.collect([&](std::int32_t row, std::int32_t end) {
    return are_in_order(starts, span_of(indices), row, end) ? 0 : 1;
  });
  if (std::ranges::max(disorders) == 0)
    return {sparse::Memo::intern(columns, offsets, indices), std::nullopt};
  const sparse::IndexArray owners(indices.size());
  ranges.for_each([&](std::int32_t row) {
    std::fill(owners.data + starts[row], owners.data + starts[row + 1], row);
  });
  return assemble_matrix({{rows, owners.tensor}, {columns, indices}});
}

Assembly Pattern::of_coordinates(std::int64_t rows, std::int64_t columns, const Tensor& row_indices,
                                 const Tensor& column_indices) {
  check_shape({rows, columns});
  const Tensor owners = read_indices("row indices", row_indices, rows);
  const Tensor indices = read_indices("column indices", column_indices, columns);
  require<InputError>(owners.size() == indices.size(), "there are ", owners.size(),
                      " row indices and ", indices.size(), " column indices");
  return assemble_matrix({{rows, owners}, {columns, indices}});
}

Assembly Pattern::of_coordinates(const Shape& shape, const std::vector<Tensor>& coordinates) {
  check_shape(shape);
  require<InputError>(coordinates.size() == shape.size(), "there are indices along ",
                      coordinates.size(), " axes, but the shape is ", shape);
  sparse::Coordinates checked;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string what = concat("indices along axis ", axis);
    checked.push_back({shape[axis], read_indices(what, coordinates[axis], shape[axis])});
    require<InputError>(coordinates[axis].size() == coordinates[0].size(), "there are ",
                        coordinates[axis].size(), " ", what, ", and ", coordinates[0].size(),
                        " along axis 0");
  }
  return assemble(checked);
}

}  // namespace syclone
