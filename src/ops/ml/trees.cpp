#include "ops/ml/trees.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>

#include "core/error.hpp"
#include "core/shape.hpp"

namespace syclone::ops {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A test of a feature, or of its negation, that a missing value fails. Or else a leaf.
struct Split {
  std::int32_t column = 0;
  bool is_inclusive = false;
  double bound = 0;
  std::int32_t failed = 0;  ///< For a leaf, its node.
  std::int32_t passed = 0;
  std::int32_t depth = 0;
};

/// Writes all kinds of tests as splits. Each split comes after those that it leads to.
class Splitter {
 public:
  Splitter(const Trees& trees, const std::vector<std::int64_t>& features)
      : trees_(trees), features_(features), images_(trees.nodes.size(), unseen) {}

  /// It keeps a stack of its own, as a tree may be as deep as it is large.
  std::int32_t split_tree(std::int64_t root) {
    for (std::vector<std::int64_t> path{checked(root)}; !path.empty();) {
      const std::int64_t id = path.back();
      const Trees::Node& node = trees_.nodes[id];
      if (images_[id] == unseen && node.test != Trees::Test::leaf) {
        images_[id] = open;
        for (const std::int64_t child : {node.if_true, node.if_false}) {
          require(images_[checked(child)] != open, "its nodes form a cycle");
          path.push_back(child);
        }
        continue;
      }
      path.pop_back();
      if (images_[id] < 0)
        images_[id] = node.test == Trees::Test::leaf ? add({.failed = to_int32(id)}) : split(node);
    }
    return images_[root];
  }

  std::vector<Split> splits;

 private:
  static constexpr std::int32_t unseen = -1;
  static constexpr std::int32_t open = -2;

  [[nodiscard]] std::int64_t checked(std::int64_t id) const {
    require(0 <= id && id < std::ssize(trees_.nodes), "it refers to the node ", id, " of ",
            trees_.nodes.size());
    return id;
  }

  std::int32_t add(Split split) {
    constexpr std::size_t max_splits = max_elements / 8;
    require(splits.size() < max_splits, "it is past the limit of ", max_splits, " nodes");
    if (split.column != 0)
      split.depth = 1 + std::max(splits[split.failed].depth, splits[split.passed].depth);
    splits.push_back(split);
    return to_int32(std::ssize(splits) - 1);
  }

  std::int32_t split(const Trees::Node& node) {
    using enum Trees::Test;
    const auto column =
        to_int32(1 + 2 * (std::ranges::lower_bound(features_, node.feature) - features_.begin()));
    const std::int32_t yes = images_[node.if_true];
    const std::int32_t no = images_[node.if_false];
    if (node.test < equal && !std::isnan(node.threshold)) {
      // The side that a missing value takes must be the one that fails.
      const bool is_negated = (node.test <= less) != node.missing_is_true;
      const bool is_inclusive =
          (node.test == less_equal || node.test == greater_equal) != node.missing_is_true;
      return add({column + (is_negated ? 1 : 0), is_inclusive,
                  is_negated ? -node.threshold : node.threshold, node.missing_is_true ? yes : no,
                  node.missing_is_true ? no : yes});
    }
    std::vector<double> members{node.threshold};
    if (node.test == member) {
      const auto given = std::span(trees_.members).subspan(node.first, node.count);
      members.assign(given.begin(), given.end());
    }
    std::erase_if(members, [](double value) { return std::isnan(value); });
    std::ranges::sort(members);
    const auto [inside, outside] = node.test == not_equal ? std::pair(no, yes) : std::pair(yes, no);
    const std::int32_t found = search(column, members, inside, outside);
    const std::int32_t missing = node.missing_is_true ? yes : no;
    return missing == outside ? found : add({column, true, -infinity, missing, found});
  }

  std::int32_t search(std::int32_t column, std::span<const double> members, std::int32_t inside,
                      std::int32_t outside) {
    if (members.empty()) return outside;
    const std::size_t middle = members.size() / 2;
    const std::int32_t above = middle == 0
                                   ? add({column + 1, true, -members[0], outside, inside})
                                   : search(column, members.subspan(middle), inside, outside);
    return add({column, true, members[middle],
                search(column, members.first(middle), inside, outside), above});
  }

  const Trees& trees_;
  const std::vector<std::int64_t>& features_;
  std::vector<std::int32_t> images_;
};

/// Where the nodes lie. A split that several lead to is repeated, but its children are not.
struct Arrangement {
  Arrangement(const std::vector<Split>& splits, const std::vector<std::int32_t>& tops)
      : children(splits.size()) {
    std::vector<std::int32_t> root_places(splits.size(), -1);
    for (const std::int32_t top : tops) root_places[top] = 0;
    for (std::int32_t id = to_int32(std::ssize(splits)); id-- > 0;) {
      if (root_places[id] == 0) {
        root_places[id] = to_int32(std::ssize(order));
        order.push_back(id);
      }
      if (splits[id].column == 0) continue;
      children[id] = to_int32(std::ssize(order));
      order.insert(order.end(), {splits[id].failed, splits[id].passed});
    }
    for (const std::int32_t top : tops) roots.push_back({root_places[top], splits[top].depth});
    for (std::int32_t place = 0; const std::int32_t id : order)
      longest_link = std::max(longest_link, children[id] - place++);
  }

  std::vector<std::int32_t> order;     ///< The split at each place.
  std::vector<std::int32_t> children;  ///< The place of each split's first child.
  std::vector<TreeRoot> roots;
  std::int32_t longest_link = 0;
};

/// What a key must exceed to pass a split, whose bound T need not hold.
template <class T>
BitsOf<T> threshold_of(const Split& split) {
  const auto nearest = static_cast<T>(split.bound);
  const bool passes = split.is_inclusive ? nearest >= split.bound : nearest > split.bound;
  return ordered_key(nearest) - (passes ? 1 : 0);
}

/// Zeros add nothing. But where leaves would then differ much in their length, the loop over their
/// votes would be mispredicted.
bool should_drop_zeros(const Trees& trees) {
  const auto leaves = std::ranges::count(trees.nodes, Trees::Test::leaf, &Trees::Node::test);
  const auto others =
      std::ssize(trees.weights) - std::ranges::count(trees.weights, 0.0, &Trees::Weight::value);
  return trees.aggregate == Aggregate::sum &&
         (4 * others <= 5 * leaves || 4 * others <= std::ssize(trees.weights));
}

template <class Item>
Tensor as_words(const std::vector<Item>& items) {
  Tensor tensor = Tensor::empty(DType::int32, {std::ssize(items), sizeof(Item) / 4});
  std::ranges::copy(items, tensor.data<Item>());
  return tensor;
}

template <class T>
void write_tables(const Trees& trees, const std::vector<Split>& splits,
                  const Arrangement& arrangement, Forest& forest) {
  using Bits = BitsOf<T>;
  const bool drops_zeros = should_drop_zeros(trees);
  // The first vote is for the leaves that have none.
  std::vector<TreeVote<T>> votes{
      {trees.aggregate == Aggregate::sum ? 0 : std::numeric_limits<T>::quiet_NaN(), 1}};
  const auto add_votes = [&](const Trees::Node& leaf) -> Bits {
    const std::size_t first = votes.size();
    for (const auto& [target, value] : std::span(trees.weights).subspan(leaf.first, leaf.count)) {
      if (value != 0 || !drops_zeros)
        votes.push_back({static_cast<T>(value), static_cast<Bits>(target) << 1});
    }
    votes.back().place |= 1;
    return first == votes.size() ? 0 : first;
  };
  std::vector<Bits> thresholds(splits.size());
  for (std::size_t id = splits.size(); id-- > 0;) {
    thresholds[id] = splits[id].column == 0 ? add_votes(trees.nodes[splits[id].failed])
                                            : threshold_of<T>(splits[id]);
  }
  std::vector<TreeNode<T>> nodes;
  for (const std::int32_t id : arrangement.order) {
    const Bits column = splits[id].column;
    const Bits distance = column == 0 ? 0 : arrangement.children[id] - nodes.size();
    nodes.push_back({thresholds[id], distance << forest.column_bits | column});
  }
  forest.nodes = as_words(nodes);
  forest.votes = as_words(votes);
}

}  // namespace

Forest::Forest(const Trees& trees, DType wanted)
    : dtype(wanted), targets(to_int32(trees.targets)), aggregate(trees.aggregate) {
  require(!trees.roots.empty(), "it has no trees");
  require(0 < trees.targets && trees.targets <= max_elements, "it has ", trees.targets,
          " targets: expected a positive number");
  for (const auto& [target, value] : trees.weights)
    require(0 <= target && target < targets, "a leaf has the target ", target, " of ", targets);
  for (const Trees::Node& node : trees.nodes) {
    if (node.test == Trees::Test::leaf) continue;
    require(node.feature >= 0, "a node reads the feature ", node.feature);
    features.push_back(node.feature);
  }
  std::ranges::sort(features);
  features.erase(std::ranges::unique(features).begin(), features.end());
  // A few idle features cost less than gathering the others.
  if (!features.empty() && features.back() < 4 * std::ssize(features) + 64)
    features = all_axes(features.back() + 1);

  Splitter splitter(trees, features);
  std::vector<std::int32_t> tops;
  for (const std::int64_t root : trees.roots | std::views::reverse)
    tops.push_back(splitter.split_tree(root));
  std::ranges::reverse(tops);
  const Arrangement arrangement(splitter.splits, tops);
  roots = as_words(arrangement.roots);
  column_bits = std::bit_width(2 * features.size());
  if (column_bits + std::bit_width<std::uint32_t>(arrangement.longest_link) > 32)
    dtype = DType::float64;
  (dtype == DType::float64 ? write_tables<double> : write_tables<float>)(trees, splitter.splits,
                                                                         arrangement, *this);
}

}  // namespace syclone::ops
