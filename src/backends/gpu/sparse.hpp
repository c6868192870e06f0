// The tuned GPU kernels for sparse matrices and solvers, as the host sees them.
#pragma once

#include <cstdint>

#include "device/launch.hpp"
#include "ops/kernels/sparse.hpp"

namespace syclone::gpu {

inline constexpr int sparse_group_size = 256;

/// A work-group loads a block's terms side by side into local memory, and then sums its rows.
template <class Term>
struct SumRows {
  static constexpr int terms_per_item = 4;
  static constexpr int capacity = sparse_group_size * terms_per_item;

  [[nodiscard]] Grid grid() const {
    return {problem.rows.count, sparse_group_size, capacity * sizeof(typename Term::Sum)};
  }

  RowSumsProblem<Term> problem;
};

/// Up to `team` neighbouring work-items share a few entries. The depth is whole vectors.
template <class T>
struct SampleProduct {
  static constexpr int entries_per_team = 4;

  [[nodiscard]] Grid grid() const {
    return {ceil_div<std::int64_t>(std::int64_t{problem.entries} * team,
                                   sparse_group_size * entries_per_team),
            sparse_group_size};
  }

  SampleProblem<T> problem;
  int team;  ///< A power of two.
};

/// Solves narrow levels in turn, with a barrier for what a launch would cost. Each work-group has
/// columns of its own.
template <class T>
struct SolveLevels {
  static constexpr int group_columns = 4;

  [[nodiscard]] Grid grid() const {
    return {ceil_div(problem.columns, group_columns), sparse_group_size};
  }

  TriangularProblem<T> problem;
  const std::int32_t* starts;
  std::int32_t levels;
};

/// A sub-group takes a part of a row.
template <class Arithmetic, class Storage>
struct Dots {
  [[nodiscard]] Grid grid() const {
    constexpr int usual_sub_groups = 8;
    return {ceil_div(std::int64_t{problem.rows} * problem.parts, usual_sub_groups),
            sparse_group_size};
  }

  DotsProblem<Arithmetic, Storage> problem;
};

}  // namespace syclone::gpu
