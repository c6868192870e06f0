// The vectors of a Krylov solver on a device, and their arithmetic.
#pragma once

#include "ops/reduce/dots.hpp"
#include "ops/solvers/krylov.hpp"
#include "ops/sparse/sparse_launch.hpp"

namespace syclone::ops {

/// Each vector is [row, lane]. Its lanes are the columns, or else a complex number's two parts.
class DeviceVectors {
 public:
  using Scalars = sparse::VectorSpace::Scalars;
  using Term = sparse::VectorSpace::Term;
  using Vector = sparse::VectorSpace::Vector;

  /// How many of the right sides to solve for at once, with `count` vectors. It is one, or a whole
  /// number of runs.
  static std::int64_t choose_columns(const Numbers& numbers, std::int64_t rows, std::int64_t sides,
                                     int count);

  /// The distance between vectors of this length.
  static std::int64_t stride_for(DType dtype, std::int64_t length);

  /// `vectors` are rows with that stride. Their last one is its own to work in.
  DeviceVectors(Emitter& emit, const View& vectors, const Numbers& numbers, std::int64_t columns,
                int max_dots);

  View operator[](Vector vector) const;

  /// See `VectorSpace`. The columns past `sides` hold zeros.
  void combine(HostDriver& driver, int sides, Vector to, std::vector<Term> terms) const;
  std::vector<Scalars> dots(HostDriver& driver, int sides, Vector first, int count, Vector x,
                            bool are_real) const;

 private:
  template <class T>
  void combine_single(HostDriver& driver, Vector to, std::span<const Term> terms) const;
  template <class T>
  void combine_columns(HostDriver& driver, int sides, Vector to, std::span<const Term> terms) const;

  void launch_dots(HostDriver& driver, Vector first, int count, Vector x,
                   std::int64_t first_sum) const;
  [[nodiscard]] View rows(Vector first, int count = 1) const;
  [[nodiscard]] std::uint32_t runs() const;

  View vectors_;
  bool is_complex_;
  std::int64_t columns_;
  std::int64_t parts_;  ///< Of the dot products of columns.
  View factors_;
  View partial_sums_;
  View sums_;
  DotsLauncher dots_;
};

}  // namespace syclone::ops
