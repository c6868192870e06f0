// The cross-entropy over a vocabulary, whose logits would be the largest value of a step.
#pragma once

#include "train/loss.hpp"

namespace syclone::train {

/// `logits` has the classes in its last axis, and `classes` is [row, 1]. Rows that do not count
/// have a `counts` of false. If the logits are a product's, that is done in so many `chunks` of
/// rows.
Measures cross_entropy_in_chunks(ir::Value logits, ir::Value classes, ir::Value counts, int chunks);

}  // namespace syclone::train
