// Ensembles of trees. The standard leaves two classes vague, so those follow what converters write.
#include <cmath>

#include "onnx/operators/ml/attributes.hpp"
#include "onnx/operators/ml/scores.hpp"
#include "ops/ml/forest.hpp"

namespace syclone::ops {
namespace {

template <class T>
std::span<const T> sized_list(const Call& call, const std::string& name, std::size_t size) {
  const auto& list = call.get<std::vector<T>>(name);
  require(list.size() == size, name, " has ", list.size(), " entries: expected ", size);
  return list;
}

std::vector<double> sized_numbers(const Call& call, const std::string& name, std::size_t size) {
  std::vector<double> list = numbers_in(call, name);
  require(list.size() == size, name, " has ", list.size(), " entries: expected ", size);
  return list;
}

/// All but their tests and their children.
std::vector<Trees::Node> read_nodes(const Call& call, const std::string& thresholds_name) {
  const auto& features = call.get<Shape>("nodes_featureids");
  const std::vector<double> thresholds = sized_numbers(call, thresholds_name, features.size());
  const Shape missing = call.get("nodes_missing_value_tracks_true", Shape());
  require(missing.empty() || missing.size() == features.size(),
          "nodes_missing_value_tracks_true has ", missing.size(), " entries: expected ",
          features.size());
  std::vector<Trees::Node> nodes(features.size());
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    nodes[index] = {.missing_is_true = !missing.empty() && missing[index] != 0,
                    .feature = features[index],
                    .threshold = thresholds[index]};
  }
  return nodes;
}

Trees::Test parse_test(std::string_view mode) {
  constexpr std::array<std::string_view, 6> modes{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                  "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  if (mode == "LEAF") return Trees::Test::leaf;
  const auto* found = std::ranges::find(modes, mode);
  require(found != modes.end(), "a node's mode is '", mode, "': expected LEAF or one of ", modes);
  return static_cast<Trees::Test>(found - modes.begin());
}

/// Finds nodes by their tree's id and their own.
class NodeIndex {
 public:
  NodeIndex(std::span<const std::int64_t> tree_ids, std::span<const std::int64_t> node_ids) {
    for (std::size_t index = 0; index < tree_ids.size(); ++index)
      entries_.push_back({{tree_ids[index], node_ids[index]}, static_cast<std::int64_t>(index)});
    if (!std::ranges::is_sorted(entries_)) std::ranges::sort(entries_);
    require(std::ranges::adjacent_find(entries_, {}, &Entry::first) == entries_.end(),
            "two nodes of a tree have one id");
  }

  [[nodiscard]] std::int64_t find(std::int64_t tree, std::int64_t node) const {
    const auto found = std::ranges::lower_bound(entries_, std::pair(tree, node), {}, &Entry::first);
    require(found != entries_.end() && found->first == std::pair(tree, node), "the tree ", tree,
            " has no node ", node);
    return found->second;
  }

 private:
  using Entry = std::pair<std::pair<std::int64_t, std::int64_t>, std::int64_t>;
  std::vector<Entry> entries_;
};

/// Those of a classifier or a regressor, whose lists of weights begin with `prefix`.
Trees read_trees_by_ids(const Call& call, const std::string& prefix) {
  Trees trees{.nodes = read_nodes(call, "nodes_values")};
  const std::size_t size = trees.nodes.size();
  const auto list = [&](const std::string& name, std::size_t count) {
    return sized_list<std::int64_t>(call, name, count);
  };
  const auto tree_ids = list("nodes_treeids", size);
  const auto if_true = list("nodes_truenodeids", size);
  const auto if_false = list("nodes_falsenodeids", size);
  const auto modes = sized_list<std::string>(call, "nodes_modes", size);
  const NodeIndex index(tree_ids, list("nodes_nodeids", size));
  std::vector<bool> is_child(size);
  std::set<std::int64_t> branching;
  for (std::size_t id = 0; id < size; ++id) {
    Trees::Node& node = trees.nodes[id];
    node.test = parse_test(modes[id]);
    if (node.test == Trees::Test::leaf) continue;
    node.if_true = index.find(tree_ids[id], if_true[id]);
    node.if_false = index.find(tree_ids[id], if_false[id]);
    is_child[node.if_true] = is_child[node.if_false] = true;
    branching.insert(tree_ids[id]);
  }
  std::set<std::int64_t> rootless(tree_ids.begin(), tree_ids.end());
  for (std::int64_t id = 0; id < std::ssize(trees.nodes); ++id) {
    const bool is_stray =
        trees.nodes[id].test == Trees::Test::leaf && branching.contains(tree_ids[id]);
    if (!is_child[id] && !is_stray && rootless.erase(tree_ids[id]) != 0) trees.roots.push_back(id);
  }
  require(rootless.empty(), "its nodes form a cycle");

  const auto& targets = call.get<Shape>(prefix + "_ids");
  const auto leaf_trees = list(prefix + "_treeids", targets.size());
  const auto leaf_nodes = list(prefix + "_nodeids", targets.size());
  const std::vector<double> weights = sized_numbers(call, prefix + "_weights", targets.size());
  std::vector<Trees::Node*> leaves;
  for (std::size_t entry = 0; entry < targets.size(); ++entry)
    ++leaves.emplace_back(&trees.nodes[index.find(leaf_trees[entry], leaf_nodes[entry])])->count;
  for (std::size_t first = 0; Trees::Node& node : trees.nodes)
    node.first = std::exchange(first, first + std::exchange(node.count, 0));
  trees.weights.resize(targets.size());
  for (std::size_t entry = 0; Trees::Node* leaf : leaves) {
    trees.weights[leaf->first + leaf->count++] = {targets[entry], weights[entry]};
    ++entry;
  }
  return trees;
}

/// Those of `TreeEnsemble`, which lists its leaves apart.
Trees read_trees_by_positions(const Call& call) {
  Trees trees{.nodes = read_nodes(call, "nodes_splits"),
              .members = numbers_in(call, "membership_values"),
              .roots = call.get<Shape>("tree_roots")};
  const std::size_t size = trees.nodes.size();
  const auto& targets = call.get<Shape>("leaf_targetids");
  const std::vector<double> weights = sized_numbers(call, "leaf_weights", targets.size());
  const std::vector<double> modes = sized_numbers(call, "nodes_modes", size);
  const auto link = [&](const std::string& side, std::int64_t Trees::Node::* child) {
    const auto ids = sized_list<std::int64_t>(call, "nodes_" + side + "nodeids", size);
    const auto is_leaf = sized_list<std::int64_t>(call, "nodes_" + side + "leafs", size);
    for (std::size_t id = 0; id < size; ++id) {
      const std::size_t count = is_leaf[id] != 0 ? targets.size() : size;
      require(0 <= ids[id] && std::cmp_less(ids[id], count), "a node's child is ", ids[id], " of ",
              count);
      trees.nodes[id].*child = ids[id] + (is_leaf[id] != 0 ? std::ssize(modes) : 0);
    }
  };
  link("true", &Trees::Node::if_true);
  link("false", &Trees::Node::if_false);
  std::size_t next = 0;
  for (auto mode = modes.begin(); Trees::Node& node : trees.nodes) {
    require(0 <= *mode && *mode <= static_cast<int>(Trees::Test::member), "a node's mode is ",
            significant(*mode), ": expected one from 0 to 6");
    node.test = static_cast<Trees::Test>(*mode++);
    if (node.test != Trees::Test::member) continue;
    require(next < trees.members.size(), "membership_values has too few sets");
    for (node.first = next; next < trees.members.size() && !std::isnan(trees.members[next]); ++next)
      ++node.count;
    ++next;  // A NaN ends each set.
  }
  for (std::size_t leaf = 0; leaf < targets.size(); ++leaf) {
    trees.nodes.push_back({.first = leaf, .count = 1});
    trees.weights.push_back({targets[leaf], weights[leaf]});
  }
  return trees;
}

/// `function` is as `TreeEnsemble` numbers them.
Value aggregate(const Call& call, Trees trees, std::int64_t function) {
  require(0 <= function && function <= 3, "aggregate_function is ", function,
          ": expected one from 0 to 3");
  trees.aggregate = static_cast<Aggregate>(std::max<std::int64_t>(function - 1, 0));
  const Value scores = walk_forest(widen(feature_rows(call)), trees);
  return function == 0 ? scores / static_cast<double>(trees.roots.size()) : scores;
}

Value add_base_values(Value scores, const std::vector<double>& base) {
  if (std::ranges::count(base, 0.0) == std::ssize(base)) return scores;
  require(scores.shape()[1] == std::ssize(base), "it has ", base.size(), " base values for ",
          scores.shape()[1], " scores");
  const Tensor row = Tensor::empty(scores.dtype(), {std::ssize(base)});
  for (std::int64_t index = 0; index < row.size(); ++index)
    Sink{row.data(), row.dtype()}.store(index, base[index]);
  return scores + scores.graph().constant(row);
}

Value define_tree_ensemble(const Call& call) {
  Trees trees = read_trees_by_positions(call);
  trees.targets = call.get<std::int64_t>("n_targets");
  const std::int64_t transform = call.integer("post_transform", 0);
  require(0 <= transform && transform <= static_cast<int>(PostTransform::probit),
          "post_transform is ", transform, ": expected one from 0 to 4");
  const Value scores = aggregate(call, std::move(trees), call.integer("aggregate_function", 1));
  return cast(transform_scores(scores, static_cast<PostTransform>(transform)), call[0].dtype());
}

Value define_tree_regressor(const Call& call) {
  Trees trees = read_trees_by_ids(call, "target");
  trees.targets = call.get<std::int64_t>("n_targets");
  const std::string name = choice(call, "aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Value scores = aggregate(call, std::move(trees),
                                 name == "AVERAGE" ? 0
                                 : name == "SUM"   ? 1
                                 : name == "MIN"   ? 2
                                                   : 3);
  return as_float(transform_scores(add_base_values(scores, numbers_in(call, "base_values")),
                                   post_transform_of(call)));
}

Values define_tree_classifier(const Call& call) {
  const Value labels = list_attribute(call, {"classlabels_strings", "classlabels_int64s"});
  const PostTransform transform = post_transform_of(call);
  std::vector<double> base = numbers_in(call, "base_values");
  Trees trees = read_trees_by_ids(call, "class");
  trees.targets = labels.shape()[0].value();

  // With two classes, leaves mostly hold only the second one's score, under either id.
  const std::int64_t id = trees.weights.empty() ? -1 : trees.weights.front().target;
  const bool is_binary =
      trees.targets == 2 && (id == 0 || id == 1) &&
      std::ranges::count(trees.weights, id, &Trees::Weight::target) == std::ssize(trees.weights);
  const bool is_probability =
      (transform == PostTransform::none || transform == PostTransform::probit) &&
      std::ranges::all_of(trees.weights, [](const auto& weight) { return weight.value >= 0; });
  if (is_binary) {
    trees.targets = 1;
    for (Trees::Weight& weight : trees.weights) weight.target = 0;
    if (base.size() == 2) base = {base[id]};
  }
  Value scores = add_base_values(aggregate(call, std::move(trees), 1), base);
  if (is_binary) scores = with_first_class(scores, is_probability);
  return {best_label(labels, scores), as_float(transform_scores(scores, transform))};
}

[[maybe_unused]] const bool has_ensemble_operators = ir::register_operators({
    {"ai.onnx.ml.TreeEnsemble", define_tree_ensemble},
    {"ai.onnx.ml.TreeEnsembleClassifier", define_tree_classifier},
    {"ai.onnx.ml.TreeEnsembleRegressor", define_tree_regressor},
});

}  // namespace
}  // namespace syclone::ops
