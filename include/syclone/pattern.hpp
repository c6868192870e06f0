#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "syclone/tensor.hpp"

namespace syclone {

namespace sparse {
class Memo;
}

struct Assembly;

/// Where a sparse tensor has entries: in row-major order, each once. A tensor is a pattern and a
/// vector of values in this order. A pattern is either a matrix's compressed rows (CSR), or lists
/// the coordinates along any number of axes (COO). Equal patterns of one form are one object, which
/// keeps what has been worked out from it. Copies are cheap, and any number of threads may use
/// them.
class Pattern {
 public:
  /// From CSR arrays of any integers, in any order within a row. Throws `Error` for malformed ones.
  static Assembly of_rows(std::int64_t rows, std::int64_t columns, const Tensor& offsets,
                          const Tensor& indices);

  /// The same from each entry's row and column.
  static Assembly of_coordinates(std::int64_t rows, std::int64_t columns, const Tensor& row_indices,
                                 const Tensor& column_indices);

  /// A list of coordinates, from a vector of them for each axis.
  static Assembly of_coordinates(const Shape& shape, const std::vector<Tensor>& coordinates);

  bool operator==(const Pattern&) const = default;

  [[nodiscard]] const Shape& shape() const;
  [[nodiscard]] bool is_compressed() const;

  /// The sizes of the first and of the last axis.
  [[nodiscard]] std::int32_t rows() const;
  [[nodiscard]] std::int32_t columns() const;

  /// The number of entries.
  [[nodiscard]] std::int32_t size() const;

  /// Each entry's position along an axis. Like the next two, it is an int32 vector on the host.
  [[nodiscard]] const Tensor& coordinates(std::int64_t axis) const;

  /// Where each row's entries begin, and then `size()`.
  [[nodiscard]] const Tensor& offsets() const;

  /// Each entry's column.
  [[nodiscard]] const Tensor& indices() const;

  /// The same entries in either form. Only a matrix can be compressed.
  [[nodiscard]] Pattern compressed() const;
  [[nodiscard]] Pattern listed() const;

  /// A number that no other pattern of this process has had.
  [[nodiscard]] std::uint64_t id() const;

 private:
  friend class sparse::Memo;
  struct Contents;
  explicit Pattern(std::shared_ptr<Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<Contents> contents_;
};

struct Assembly {
  Pattern pattern;

  /// Absent if the entries were given in the pattern's order. Else its row `i` lists the given
  /// entries whose sum is the pattern's entry `i`.
  std::optional<Pattern> sources;
};

}  // namespace syclone
