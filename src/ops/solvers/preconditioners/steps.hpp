// A preconditioner as a list of steps, which the host builds and any device takes.
#pragma once

#include <optional>

#include "ops/solvers/preconditioners/host_matrix.hpp"
#include "ops/sparse/sparse_launch.hpp"

namespace syclone::sparse {

/// Matrices, weights and vectors go by their numbers. The vector 0 is the input.
struct Steps {
  static constexpr int none = -1;
  static constexpr int input = 0;

  enum class Kind : std::uint8_t {
    relax,  ///< to = base + factor * weights * (b - matrix x), without those that are `none`.
    lower,  ///< Solves matrix to = b, for a triangle with all of its diagonal.
    upper,
  };

  /// Of the vectors that it reads, only `base` may be `to`.
  struct Step {
    Kind kind = Kind::relax;
    int to = none;
    int base = none;
    double factor = 1;
    int weights = none;
    int b = none;
    int matrix = none;
    int x = none;
  };

  explicit Steps(std::int32_t size) : lengths{size} {}

  int add_vector(std::int32_t length) { return append(lengths, length); }
  int add(const HostMatrix& matrix) { return append(matrices, matrix); }
  int add(const Array<double>& vector) { return append(weights, vector); }

  /// These give the vector that they write.
  int take(const Step& step) { return steps.emplace_back(step).to; }
  int multiply(int to, int matrix, int x) {
    return take({.to = to, .factor = -1, .matrix = matrix, .x = x});
  }

  std::vector<std::int32_t> lengths;
  std::vector<HostMatrix> matrices;
  std::vector<Array<double>> weights;
  std::vector<Step> steps;  ///< The last one writes the output.

 private:
  template <class Item>
  static int append(std::vector<Item>& items, const Item& item) {
    items.push_back(item);
    return to_int32(std::ssize(items) - 1);
  }
};

}  // namespace syclone::sparse

namespace syclone::ops {

/// Steps on a device, for vectors of one type and number of columns.
class StepRunner {
 public:
  StepRunner(Allocator& memory, const sparse::Steps& steps, DType dtype, std::int64_t columns);

  /// Both are dense, and differ.
  void launch(HostDriver& driver, const View& x, const View& result) const;

 private:
  using Step = sparse::Steps::Step;

  struct Matrix {
    PatternViews pattern;
    View values;
    std::optional<SparseMultiplier> multiplier{};  ///< Absent if a work-item is best given a row.
    std::optional<Substitution> substitution{};
  };

  void relax(HostDriver& driver, const Step& step, const std::vector<View>& vectors) const;

  std::vector<Step> steps_;
  std::vector<Matrix> matrices_;
  std::vector<View> weights_;
  std::vector<View> vectors_;
  View image_;  ///< What a multiplier gives.
};

}  // namespace syclone::ops
