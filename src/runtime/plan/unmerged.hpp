// Values whose axes each consist of several strided ones, as after a reshape of a transpose.
#pragma once

#include <optional>

#include "core/shape.hpp"

namespace syclone::runtime {

/// The elements of `fine`, seen in `shape` and then transposed, in their new order. Nothing if an
/// axis of `shape` ends in the middle of one of `fine`, and does not divide it.
std::optional<Layout> transpose_unmerged(const Layout& fine, const Extents& shape,
                                         const Axes& permutation);

}  // namespace syclone::runtime
