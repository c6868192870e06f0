// Gathers take longer than these scalar steps. The file is compiled for each instruction set for
// the sake of the shifts that come with AVX2.
#include "backends/cpu/ml/forest.hpp"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ml/forest.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int walks = WalkForest<float>::walks;
constexpr std::make_integer_sequence<int, walks> all_walks;

template <class T>
using Places = std::array<const TreeNode<T>*, walks>;

/// Moves a walk to the next node, and adds the bits of its link to `links`. `keys` is
/// [column][walk].
template <int Walk, class T>
HWY_INLINE void step(const TreeNode<T>*& place, const BitsOf<T>* keys, BitsOf<T> mask, int shift,
                     BitsOf<T>& links) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // With eight walks, GCC runs out of registers unless a step takes just two.
  if constexpr (std::is_same_v<T, float>) {
    static_assert(walks * sizeof(T) == 4 * 8 && sizeof(*place) == 8);
    std::uint64_t link = 0;
    std::uint64_t key = 0;
    asm("mov 4(%[place]), %k[link]\n"
        "lea (,%[link],4), %k[key]\n"
        "and %[mask], %k[key]\n"
        "mov %c[offset](%[keys],%[key],8), %k[key]\n"
        "or %k[link], %[links]\n"
        "shrx %[shift], %k[link], %k[link]\n"
        "cmp %k[key], (%[place])\n"
        "adc $0, %k[link]\n"
        "lea (%[place],%[link],8), %[place]"
        : [place] "+r"(place), [links] "+r"(links), [link] "=&r"(link), [key] "=&r"(key)
        :
        [keys] "r"(keys), [mask] "rm"(4 * mask), [shift] "r"(shift), [offset] "i"(Walk * sizeof(T))
        : "cc");
    return;
  }
#endif
  const auto [threshold, link] = *place;
  place += (link >> shift) + (threshold < keys[(link & mask) * walks + Walk]);
  links |= link;
}

/// Takes all walks to their leaves, which lie at most `depth` steps away.
template <bool SharesRow, class T, int... Walk>
HWY_INLINE void descend(const ForestProblem<T>& p, const BitsOf<T>* keys, Places<T>& places,
                        std::int32_t depth, std::integer_sequence<int, Walk...> /*all*/) {
  const BitsOf<T> mask = p.column_mask();
  const int shift = p.column_bits;
  for (BitsOf<T> links = 1; links != 0 && depth > 0; --depth) {
    links = 0;
    (step<SharesRow ? 0 : Walk>(places[Walk], keys, mask, shift, links), ...);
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
      for (auto& place : places) place = p.nodes + p.roots[tree].place;
      descend<false>(p, keys + group * group_keys, places, p.roots[tree].depth, all_walks);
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
    std::int32_t depth = 0;
    HWY_UNROLL(8)
    for (int walk = 0; walk < walks; ++walk) {
      const TreeRoot root = p.roots[std::min(first + walk, p.trees - 1)];
      places[walk] = p.nodes + root.place;
      depth = std::max(depth, root.depth);
    }
    descend<true>(p, keys, places, depth, all_walks);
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
  asm volatile("" ::: "memory");  // The steps read the keys without saying so.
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
