// Decision trees as files describe them, and their translation into the form that kernels walk.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/ml/portable/forest.hpp"
#include "syclone/tensor.hpp"

namespace syclone::ops {

struct Trees {
  /// The numbers are ONNX's.
  enum class Test : std::uint8_t {
    less_equal,
    less,
    greater_equal,
    greater,
    equal,
    not_equal,
    member,
    leaf,
  };

  struct Node {
    Test test = Test::leaf;
    bool missing_is_true = false;
    std::int64_t feature = 0;
    double threshold = 0;
    std::int64_t if_true = 0;  ///< These two are positions in `nodes`, which may be shared.
    std::int64_t if_false = 0;
    std::size_t first = 0;  ///< These two are its part of `members`, or of `weights`.
    std::size_t count = 0;
  };

  struct Weight {
    std::int64_t target;
    double value;
  };

  std::vector<Node> nodes;
  std::vector<double> members;
  std::vector<Weight> weights;
  std::vector<std::int64_t> roots;
  std::int64_t targets = 0;
  Aggregate aggregate = Aggregate::sum;
};

/// The parts of a `ForestProblem` that all runs share.
struct Forest {
  /// For features of `wanted`, float32 or float64. Throws `Error` for a cycle, or a number that is
  /// out of range.
  Forest(const Trees& trees, DType wanted);

  DType dtype;  ///< float64 if a link needs more bits than float32 has.
  Tensor nodes;
  Tensor votes;
  Tensor roots;
  std::vector<std::int64_t> features;  ///< Those that it reads, which it numbers from zero.
  std::int32_t targets;
  std::int32_t column_bits = 0;
  Aggregate aggregate;
};

}  // namespace syclone::ops
