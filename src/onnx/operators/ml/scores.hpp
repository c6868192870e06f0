// From a model's raw scores to its outputs.
#pragma once

#include "ops/build.hpp"

namespace syclone::ops {

/// The numbers are those of `TreeEnsemble`.
enum class PostTransform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };

PostTransform post_transform_of(const Call& call);

/// Scores are [row, class].
Value transform_scores(Value scores, PostTransform transform);

/// Those of two classes, from a column of the second one's: a margin, or else a probability.
Value with_first_class(Value second, bool is_probability);

/// The label of each row's highest score. Of equal ones the first wins.
Value best_label(Value labels, Value scores);

}  // namespace syclone::ops
