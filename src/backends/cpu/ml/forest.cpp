// Gathers take longer than these scalar steps. The file is compiled for each instruction set for
// the sake of the shifts that come with AVX2.
#include "backends/cpu/ml/forest.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ml/forest.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int walks = WalkForest<float>::walks;

template <class T>
using Places = std::array<const TreeNode<T>*, walks>;

/// Takes all walks to their leaves. `keys` is [column][walk], or has one row that they share.
template <bool SharesRow, class T>
HWY_INLINE void descend(const ForestProblem<T>& p, const BitsOf<T>* keys, Places<T>& places) {
  const BitsOf<T> mask = p.column_mask();
  const int shift = p.column_bits;
  for (BitsOf<T> links = 1; links != 0;) {
    links = 0;
    HWY_UNROLL(8)
    for (int walk = 0; walk < walks; ++walk) {
      const auto [threshold, link] = *places[walk];
      const BitsOf<T> key = keys[std::size_t{link & mask} * walks + (SharesRow ? 0 : walk)];
      places[walk] += static_cast<BitsOf<T>>((link >> shift) + (threshold < key));
      links |= link;
    }
  }
}

template <class T>
HWY_INLINE void add_votes(const TreeVote<T>* vote, double* sums) {
  do {
    sums[vote->target()] += vote->weight;
  } while (!vote++->is_last());
}

/// Each walk is one of the rows.
template <class T>
HWY_NOINLINE void walk_rows(const ForestProblem<T>& p, const BitsOf<T>* keys, std::int64_t groups,
                            double* sums) {
  const std::int64_t group_keys = (1 + 2 * std::int64_t{p.features}) * walks;
  for (std::int32_t tree = 0; tree < p.trees; ++tree, poll_interrupt()) {
    for (std::int64_t group = 0; group < groups; ++group) {
      Places<T> places;
      HWY_UNROLL(8)
      for (auto& place : places) place = p.nodes + p.roots[tree];
      descend<false>(p, keys + group * group_keys, places);
      HWY_UNROLL(8)
      for (int walk = 0; walk < walks; ++walk)
        add_votes(p.votes + places[walk]->threshold, sums + (group * walks + walk) * p.targets);
    }
  }
}

/// Each walk is one of the trees. The votes are added in the same order as above.
template <class T>
HWY_NOINLINE void walk_trees(const ForestProblem<T>& p, const BitsOf<T>* keys, double* sums) {
  for (std::int32_t first = 0; first < p.trees; first += walks) {
    Places<T> places;
    HWY_UNROLL(8)
    for (int walk = 0; walk < walks; ++walk)
      places[walk] = p.nodes + p.roots[std::min(first + walk, p.trees - 1)];
    descend<true>(p, keys, places);
    HWY_UNROLL(8)
    for (int walk = 0; walk < walks; ++walk) {
      if (first + walk < p.trees) add_votes(p.votes + places[walk]->threshold, sums);
    }
  }
}

template <class T>
void run_forest(const WalkForest<T>& kernel, std::int64_t task) {
  const ForestProblem<T>& p = kernel.problem;
  const std::int64_t first = task * kernel.block_rows;
  const std::int64_t rows = std::min<std::int64_t>(kernel.block_rows, p.rows - first);
  const std::int64_t columns = 1 + 2 * std::int64_t{p.features};
  auto* const sums = static_cast<double*>(scratch_memory());
  auto* const keys = reinterpret_cast<BitsOf<T>*>(sums + rows * p.targets);
  const auto keys_of = [&](std::int64_t row) {
    return keys + row / walks * columns * walks + row % walks;
  };
  std::fill_n(sums, rows * p.targets, 0);
  for (std::int64_t row = 0; row < rows; ++row) {
    const T* x = p.x + (first + row) * p.features;
    BitsOf<T>* to = keys_of(row);
    to[0] = 0;
    for (std::int64_t feature = 0; feature < p.features; ++feature) {
      const BitsOf<T> key = ordered_key(x[feature]);
      to[(1 + 2 * feature) * walks] = key;
      to[(2 + 2 * feature) * walks] = 0 - key;
    }
  }
  if (rows >= walks) walk_rows(p, keys, rows / walks, sums);
  for (std::int64_t row = rows - rows % walks; row < rows; ++row)
    walk_trees(p, keys_of(row), sums + row * p.targets);
  std::copy_n(sums, rows * p.targets, p.scores + first * p.targets);
}

void run_floats(const WalkForest<float>& kernel, std::int64_t task) { run_forest(kernel, task); }
void run_doubles(const WalkForest<double>& kernel, std::int64_t task) { run_forest(kernel, task); }

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_floats);
HWY_EXPORT(run_doubles);

template <>
void WalkForest<float>::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_floats)(*this, task);
}

template <>
void WalkForest<double>::run(std::int64_t task) const {
  HWY_DYNAMIC_DISPATCH(run_doubles)(*this, task);
}

}  // namespace syclone::cpu
#endif
