#include "ops/solvers/preconditioners/host_matrix.hpp"

#include <cmath>

#include "ops/sparse/patterns/product.hpp"

namespace syclone::sparse {
namespace {

HostMatrix expand_complex(const Pattern& pattern, const Array<double>& parts) {
  const Rows rows(pattern);
  const std::int64_t entries = 4 * std::int64_t{pattern.size()};
  require(entries <= max_elements, "the preconditioner is past the limit of ", max_elements,
          " entries");
  const IndexArray offsets = tabulate(2 * std::int64_t{rows.count} + 1, [&](std::int32_t row) {
    return 4 * rows.offsets[row / 2] + (row % 2 == 0 ? 0 : 2 * rows.length(row / 2));
  });
  const IndexArray indices(entries);
  const Array<double> values(entries);
  rows.for_each_in_parallel([&](std::int32_t row, std::int32_t column, std::int64_t entry) {
    for (int part = 0; part < 4; ++part) {
      const int down = part / 2;
      const int across = part % 2;
      const std::int64_t at = offsets[2 * row + down] + 2 * (entry - rows.offsets[row]) + across;
      indices[at] = 2 * column + across;
      values[at] = down == across ? parts[2 * entry] : (down - across) * parts[2 * entry + 1];
    }
  });
  return {Memo::intern(2 * std::int64_t{pattern.columns()}, offsets.tensor, indices.tensor),
          values};
}

}  // namespace

HostMatrix to_real_matrix(const Pattern& pattern, const Tensor& values) {
  const Array<double> numbers =
      values.dtype() == DType::float64
          ? Array<double>(values)
          : tabulate(values.size(), [floats = values.data<const float>()](std::int32_t index) {
              return double{floats[index]};
            });
  require(Ranges(values.size()).find([&](std::int32_t index) {
    return !std::isfinite(numbers[index]);
  }) < 0,
          "the matrix has an infinity or a NaN");
  return values.shape().back() == 2 ? expand_complex(pattern, numbers)
                                    : HostMatrix{pattern, numbers};
}

HostMatrix to_selector(const IndexArray& columns, std::int32_t width) {
  const std::int32_t rows = to_int32(columns.tensor.size());
  const IndexArray offsets = count_rows(rows, Ranges(rows), [&] {
    return [&](std::int32_t row) { return columns[row] < 0 ? 0 : 1; };
  });
  const IndexArray indices(offsets[rows]);
  Ranges(rows).for_each([&](std::int32_t row) {
    if (columns[row] >= 0) indices[offsets[row]] = columns[row];
  });
  return {Memo::intern(width, offsets.tensor, indices.tensor),
          tabulate(offsets[rows], [](std::int32_t) { return 1.0; })};
}

HostMatrix take(const Derived& derived, const HostMatrix& a) {
  const Tensor* places = derived.from.front().places();
  if (places == nullptr) return {derived.pattern, a.values};
  return {derived.pattern,
          tabulate(places->size(), [&, from = span_of(*places)](std::int32_t entry) {
            return a.values[from[entry]];
          })};
}

HostMatrix operator*(const HostMatrix& a, const HostMatrix& b) {
  const auto product = Product::whole(a.pattern, b.pattern);
  const Rows left(a.pattern);
  const Rows right(b.pattern);
  const Rows result(product->result);
  const Array<double> values(product->result.size());
  product->ranges().run([&](std::int64_t, std::int32_t row, std::int32_t end) {
    for (std::vector<double> dense(b.pattern.columns()); row < end; ++row) {
      for (std::int32_t entry = left.offsets[row]; entry < left.offsets[row + 1]; ++entry) {
        const std::int32_t inner = left.indices[entry];
        const double factor = a.values[entry];
        for (std::int32_t at = right.offsets[inner]; at < right.offsets[inner + 1]; ++at)
          dense[right.indices[at]] += factor * b.values[at];
      }
      for (std::int32_t entry = result.offsets[row]; entry < result.offsets[row + 1]; ++entry)
        values[entry] = std::exchange(dense[result.indices[entry]], 0);
    }
  });
  return {product->result, values};
}

}  // namespace syclone::sparse
