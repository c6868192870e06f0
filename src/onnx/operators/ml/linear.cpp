// Linear models and support vector machines.
#include <numeric>

#include "onnx/operators/ml/attributes.hpp"
#include "onnx/operators/ml/scores.hpp"
#include "ops/elementwise/expect.hpp"
#include "ops/ml/pairs.hpp"

namespace syclone::ops {
namespace {

/// `weights` has a row for each result.
Value project_features(Value x, Value weights) {
  x = expect(x, equal(extent(x, 1), extent(weights, 1)),
             concat("its input needs ", weights.shape()[1], " features"));
  return matmul(x, swap_last(cast(weights, x.dtype())));
}

Value linear_scores(const Call& call, std::int64_t count) {
  const Value y =
      project_features(widen(feature_rows(call)), matrix_attribute(call, "coefficients", count));
  const std::optional<Tensor> intercepts = find_list(call, {"intercepts"});
  if (!intercepts) return y;
  require(intercepts->size() == count, "it has ", intercepts->size(), " intercepts: expected ",
          count);
  return y + cast(call.constant(*intercepts), y.dtype());
}

Value define_linear_regressor(const Call& call) {
  return as_float(
      transform_scores(linear_scores(call, call.integer("targets", 1)), post_transform_of(call)));
}

Values define_linear_classifier(const Call& call) {
  const Value labels = list_attribute(call, {"classlabels_strings", "classlabels_ints"});
  const std::optional<Tensor> intercepts = find_list(call, {"intercepts"});
  const std::int64_t count = intercepts ? intercepts->size() : labels.shape()[0].value();
  Value scores = linear_scores(call, count);
  if (count == 1 && labels.shape()[0] == 2) scores = with_first_class(scores, false);
  return {best_label(labels, scores), as_float(transform_scores(scores, post_transform_of(call)))};
}

/// [row, support vector]
Value kernel_values(const Call& call, std::int64_t count) {
  const Value x = as_float(feature_rows(call));
  const Value vectors = matrix_attribute(call, "support_vectors", count);
  const std::string kernel = choice(call, "kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<double> parameters = numbers_in(call, "kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0];
  if (kernel == "RBF") return apply(Fn::exp, {squared_distances(x, vectors) * -gamma});
  const Value dots = project_features(x, vectors);
  if (kernel == "LINEAR") return dots;
  const Value inner = dots * gamma + parameters[1];
  return kernel == "POLY" ? invoke("Pow", {inner, like(inner, parameters[2])})
                          : apply(Fn::tanh, {inner});
}

/// Without support vectors, the coefficients weigh the features themselves.
Value machine_scores(const Call& call, std::int64_t vectors, std::int64_t count) {
  const Value terms = vectors > 0 ? kernel_values(call, vectors) : as_float(feature_rows(call));
  return project_features(terms, matrix_attribute(call, "coefficients", count)) +
         narrow(list_attribute(call, {"rho"}), 0, 0, 1);
}

Value define_svm_regressor(const Call& call) {
  const Value y = machine_scores(call, call.integer("n_supports", 0), 1);
  return call.flag("one_class") ? select(less(like(y, 0), y), like(y, 1), like(y, -1))
                                : transform_scores(y, post_transform_of(call));
}

/// One machine for each pair of classes i < j, in that order. A positive score is a win for i.
class Duels {
 public:
  Duels(const Call& call, const Shape& sizes) : graph_(call.graph), classes_(std::ssize(sizes)) {
    constexpr std::int64_t max_classes = 4096;
    const auto is_size = [](std::int64_t size) { return 0 <= size && size <= max_elements; };
    require(2 <= classes_ && classes_ <= max_classes && std::ranges::all_of(sizes, is_size),
            "vectors_per_class must hold from 2 to ", max_classes, " counts");
    const std::int64_t total = std::reduce(sizes.begin(), sizes.end());
    const Value kernels = kernel_values(call, total);
    const Value coefficients = matrix_attribute(call, "coefficients", classes_ - 1);
    require(coefficients.shape()[1] == total, "it has ", coefficients.shape()[1],
            " coefficients in a row: expected ", total);
    // What each class's vectors add to its duel with each other class.
    Values shares;
    for (std::int64_t first = 0; const std::int64_t size : sizes) {
      const auto own = [&](Value x) { return narrow(x, 1, first, first + size); };
      shares.push_back(matmul(own(kernels), swap_last(own(coefficients))));
      first += size;
    }
    Shape firsts;
    Shape seconds;
    for (std::int64_t i = 0; i < classes_; ++i) {
      for (std::int64_t j = i + 1; j < classes_; ++j) {
        firsts.push_back(i * (classes_ - 1) + j - 1);
        seconds.push_back(j * (classes_ - 1) + i);
      }
    }
    const Value all = join(shares, 1);
    scores = gather(all, graph_.integers(firsts), 1) + gather(all, graph_.integers(seconds), 1) +
             per_duel(call, "rho");
  }

  [[nodiscard]] Value per_duel(const Call& call, const std::string& name) const {
    const Value list = list_attribute(call, {name});
    require(list.shape()[0] == count(), name, " has ", list.shape()[0], " numbers: expected ",
            count());
    return list;
  }

  /// [row, class, class], from the first class's share of each duel.
  [[nodiscard]] Value table(Value wins) const {
    Shape places(classes_ * classes_, 2 * count());
    for (std::int64_t i = 0, duel = 0; i < classes_; ++i) {
      for (std::int64_t j = i + 1; j < classes_; ++j, ++duel) {
        places[i * classes_ + j] = duel;
        places[j * classes_ + i] = count() + duel;
      }
    }
    return gather(pad_axis(join({wins, 1 - wins}, 1), 1, 0, 1),
                  reshape_to(graph_.integers(places), {classes_, classes_}), 1);
  }

  Value scores;  ///< [row, duel]

 private:
  [[nodiscard]] std::int64_t count() const { return classes_ * (classes_ - 1) / 2; }

  ir::Graph& graph_;
  std::int64_t classes_;
};

Values define_svm_classifier(const Call& call) {
  const Value labels = list_attribute(call, {"classlabels_strings", "classlabels_ints"});
  const PostTransform transform = post_transform_of(call);
  const Shape sizes = call.get("vectors_per_class", Shape());
  if (std::ranges::count(sizes, 0) == std::ssize(sizes)) {
    const Value scores = machine_scores(call, 0, labels.shape()[0].value());
    return {best_label(labels, scores), transform_scores(scores, transform)};
  }
  const Duels duels(call, sizes);
  Value scores = duels.scores;
  const Value votes = sum(duels.table(as_float(less(like(scores, 0), scores))), {2});
  if (find_list(call, {"prob_a"})) {
    constexpr double least = 1e-7;
    const Value wins = apply(
        Fn::sigmoid, {-(scores * duels.per_duel(call, "prob_a") + duels.per_duel(call, "prob_b"))});
    scores = couple_pairs(duels.table(clamp(wins, like(wins, least), like(wins, 1 - least))));
  } else if (sizes.size() == 2) {
    scores = with_first_class(scores, false);
  }
  return {best_label(labels, votes), transform_scores(scores, transform)};
}

[[maybe_unused]] const bool has_linear_models = ir::register_operators({
    {"ai.onnx.ml.LinearClassifier", define_linear_classifier},
    {"ai.onnx.ml.LinearRegressor", define_linear_regressor},
    {"ai.onnx.ml.SVMClassifier", define_svm_classifier},
    {"ai.onnx.ml.SVMRegressor", define_svm_regressor},
});

}  // namespace
}  // namespace syclone::ops
