// Ensembles of decision trees, in the one form that all kernels walk.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "ops/kernels/index.hpp"
#include "ops/kernels/math.hpp"

namespace syclone {

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

/// An integer that is ordered as the float is. That of a NaN is zero, below all others, and the key
/// of -x is the negated key of x.
template <class T>
BitsOf<T> ordered_key(T x) {
  using Bits = BitsOf<T>;
  constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
  const auto bits = std::bit_cast<Bits>(x);
  if ((bits & ~sign) > std::bit_cast<Bits>(std::numeric_limits<T>::infinity())) return 0;
  return (bits & sign) != 0 ? Bits{0} - (bits & ~sign) + sign : bits + sign;
}

/// Every kind of split is `key > threshold` on a *column*: 1 + 2 f is the feature f, and the next
/// one its negation. So a missing value always takes the first child, beside which the second lies.
///
/// A leaf's link is zero. Column 0 has the key zero, so a step from a leaf stays there.
template <class T>
struct alignas(2 * sizeof(T)) TreeNode {
  BitsOf<T> threshold;  ///< For a leaf, the position of its first vote.
  BitsOf<T> link;       ///< The distance to the first child, above the bits of the column.
};

/// What a leaf gives one target.
template <class T>
struct alignas(2 * sizeof(T)) TreeVote {
  [[nodiscard]] std::uint32_t target() const { return static_cast<std::uint32_t>(place >> 1); }
  [[nodiscard]] bool is_last() const { return (place & 1) != 0; }

  T weight;
  BitsOf<T> place;
};

struct TreeRoot {
  std::int32_t place;
  std::int32_t depth;  ///< Of the deepest leaf.
};

enum class Aggregate : std::uint8_t { sum, minimum, maximum };

template <class T>
struct ForestProblem {
  /// The first vote of the leaf that a tree ends in. `key_of` takes a feature.
  template <class KeyOf>
  [[nodiscard]] const TreeVote<T>* walk(std::int32_t tree, const KeyOf& key_of) const {
    const TreeNode<T>* place = nodes + roots[tree].place;
    for (TreeNode<T> node = *place;; node = *place) {
      if (node.link == 0) return votes + node.threshold;
      const auto column = static_cast<std::uint32_t>(node.link & column_mask()) - 1;
      const BitsOf<T> key = key_of(column >> 1);
      place += (node.link >> column_bits) + (((column & 1) != 0 ? 0 - key : key) > node.threshold);
    }
  }

  [[nodiscard]] BitsOf<T> column_mask() const { return (BitsOf<T>{1} << column_bits) - 1; }

  const T* x;  ///< [row][feature]
  T* scores;   ///< [row][target]
  const TreeNode<T>* nodes;
  const TreeVote<T>* votes;
  const TreeRoot* roots;
  std::int32_t rows;
  std::int32_t features;
  std::int32_t targets;
  std::int32_t trees;
  std::int32_t column_bits;
  Aggregate aggregate;
};

/// A sum with its rounding error. Classes that get the same votes in another order then still tie.
template <class T>
struct CompensatedSum {
  void add(T term) {
    const T next = sum + term;
    const T taken = next - sum;
    error += (sum - (next - taken)) + (term - taken);
    sum = next;
  }
  [[nodiscard]] T total() const { return math::isnan(error) ? sum : sum + error; }

  T sum;
  T error;
};

namespace portable {

/// An index is a row.
template <class T>
struct WalkForest {
  ForestProblem<T> p;
  CompensatedSum<T>* totals;  ///< Like the scores.
  std::uint32_t count;

  void operator()(std::uint32_t row) const {
    const T* x = p.x + std::int64_t{row} * p.features;
    const std::int64_t first = std::int64_t{row} * p.targets;
    const bool sums = p.aggregate == Aggregate::sum;
    for (std::int32_t target = 0; target < p.targets; ++target)
      totals[first + target] = {sums ? 0 : std::numeric_limits<T>::quiet_NaN(), 0};
    for (std::int32_t tree = 0; tree < p.trees; ++tree) {
      const auto* vote = p.walk(tree, [&](std::uint32_t at) { return ordered_key(x[at]); });
      do {
        CompensatedSum<T>& total = totals[first + vote->target()];
        const T weight = vote->weight;
        if (sums) {
          total.add(weight);
        } else if (math::isnan(total.sum) ||
                   (p.aggregate == Aggregate::minimum ? weight < total.sum : weight > total.sum)) {
          total.sum = weight;
        }
      } while (!vote++->is_last());
    }
    for (std::int32_t target = 0; target < p.targets; ++target) {
      const T total = totals[first + target].total();
      p.scores[first + target] = sums || !math::isnan(total) ? total : 0;
    }
  }
};

using forest_kernels = KernelList<WalkForest<float>, WalkForest<double>>;

}  // namespace portable
}  // namespace syclone
