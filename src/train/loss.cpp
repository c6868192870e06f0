#include "train/loss.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>

#include "ops/build.hpp"
#include "ops/nn/normalize.hpp"
#include "runtime/exec/declared.hpp"
#include "train/rewrites/many_classes.hpp"

namespace syclone::train {
namespace {

using namespace ops;

constexpr std::array<std::string_view, 3> names{"cross_entropy", "mse", "binary_cross_entropy"};

/// As in PyTorch, whose users pad their labels with it.
constexpr double ignored_label = -100;

Value total(Value x) { return sum(x, all_axes(x.rank())); }
Value size_of(Value x) { return count_along(x, all_axes(x.rank())); }

Measures average(Value terms, Value count, Value hits) {
  return {total(terms) / maximum(count, like(count, 1)), count,
          hits ? total(cast(hits, count.dtype())) : like(count, 0)};
}

/// Labels may have a last axis of one too many or too few, but never broadcast.
Value shaped_like(Value labels, Value model) {
  if (labels.rank() == model.rank() + 1)
    labels = squeeze(conform(labels, unsqueeze(model, {-1})), {-1});
  if (labels.rank() + 1 == model.rank() && model.shape().back() == 1)
    labels = unsqueeze(labels, {-1});
  require(labels.rank() == model.rank(), "they have ", labels.rank(), " axes: expected the shape ",
          model.shape());
  return conform(labels, model);
}

bool is_softmax(Value x) {
  const auto* op = x.as<Normalize>();
  return op != nullptr && op->kind == Normalize::Kind::softmax;
}

Value log_softmax(Value x) {
  return ir::make<Normalize>({widen(x)}, Normalize::Kind::log_softmax, 0);
}

/// Looks back from `output` through the ops that only move or convert elements, and does those to
/// what `replace` gives for their source instead. Null if that is.
Value before_moves(Value output, Value (*replace)(Value), int depth = 0) {
  constexpr int max_depth = 4;
  Values moves;
  Value x = output;
  for (; x.node().op->only_moves() || (is(x, Fn::identity) && is_float(x.input(0).dtype()));
       x = x.input(0)) {
    if (x.node().op->only_moves()) moves.push_back(x);
  }
  if (const auto axis = x.node().op->joined_axis(); axis && depth < max_depth) {
    Values parts;
    for (const Value part : x.inputs()) {
      if (!parts.emplace_back(before_moves(part, replace, depth + 1))) return {};
    }
    x = join(parts, *axis);
  } else if (x = replace(x); !x) {
    return {};
  }
  for (const Value move : moves | std::views::reverse) {
    Values operands = move.inputs();
    operands.front() = x;
    x = x.graph().add(move.node().op, operands);
  }
  return cast(x, wide_type(output.dtype()));
}

/// A model that ends in probabilities is trained on what it made them of. Their logarithms serve
/// wherever the classes have been moved to.
Value logits_of(Value output) {
  if (is_softmax(output)) return widen(output.input(0));
  const Value logs = before_moves(
      output, [](Value x) { return is_softmax(x) ? log_softmax(x.input(0)) : Value(); });
  return logs ? logs : widen(output);
}

/// The same for the probability of one class against all others.
Value log_odds_of(Value output) {
  const Value odds = before_moves(output, [](Value x) {
    if (is(x, Fn::sigmoid)) return widen(x.input(0));
    if (!is_softmax(x)) return Value();
    constexpr double least = 1e-30;
    const Value logs = log_softmax(x.input(0));
    return logs - apply(Fn::log, {maximum(-apply(Fn::expm1, {logs}), like(logs, least))});
  });
  return odds ? odds : widen(output);
}

/// Up to the last, float32 holds each class's number.
bool are_many(const ir::Dim& classes) {
  return classes.is_constant() && 1024 <= classes.value() && classes.value() <= 1 << 24;
}

Measures cross_entropy(Value output, Value labels, std::int64_t axis, int chunks) {
  const ir::Attributes last{{"axis", std::int64_t{-1}}};
  const Value logits = logits_of(move_axis(output, axis, -1));
  const Value logs = log_softmax(logits);
  const Value guess = invoke("ArgMax", {logits}, last);
  if (is_float(labels.dtype())) {
    require(labels.rank() == output.rank(), "they are ", labels.dtype(), " with ", labels.rank(),
            " axes: expected integers, or probabilities of the shape ", output.shape());
    const Value shares = cast(move_axis(conform(labels, output), axis, -1), logs.dtype());
    return average(-when(shares, shares * logs), size_of(cast(guess, logs.dtype())),
                   equal(guess, invoke("ArgMax", {shares}, last)));
  }
  const Value classes =
      unsqueeze(shaped_like(cast(labels, DType::int64), squeeze(guess, {-1})), {-1});
  const Value counts = apply(Fn::not_equal, {classes, like(classes, ignored_label)});
  // Another negative label must fail, and not count from the end.
  const Value places =
      keep_if(counts, select(less(classes, like(classes, 0)), extent(logits, -1), classes));
  if (are_many(logits.shape().back()) && logits.dtype() == DType::float32 && logits.rank() > 1) {
    const auto rows = [](Value x) { return merge(x, 0, x.rank() - 1); };
    return cross_entropy_in_chunks(logits, rows(places), rows(counts), chunks);
  }
  return average(keep_if(counts, -invoke("GatherElements", {logs, places}, last)),
                 total(cast(counts, logs.dtype())), equal(guess, classes));
}

Measures binary_cross_entropy(Value output, Value labels) {
  const Value x = log_odds_of(output);
  const Value truth = shaped_like(cast(labels, x.dtype()), x);
  // Softplus, in a form whose gradient is right at zero too.
  const Value softplus =
      (x + apply(Fn::abs, {x})) * 0.5 + apply(Fn::log1p, {apply(Fn::exp, {-apply(Fn::abs, {x})})});
  return average(softplus - x * truth, size_of(x),
                 equal(less(like(x, 0), x), less(like(x, 0.5), truth)));
}

}  // namespace

Loss::Loss(const ir::Graph& model, const TrainerOptions& options)
    : class_axis_(options.class_axis) {
  std::vector<TensorInfo> outputs;
  for (const ir::Port& output : model.outputs()) outputs.push_back(output.info);
  kind_ = static_cast<Kind>(std::ranges::find(names, options.loss) - names.begin());
  require(kind_ != Kind::own || std::ranges::count(outputs, options.loss, &TensorInfo::name) != 0,
          "the loss is '", options.loss, "': expected one of ", names, " or the name of an output");
  const std::string& name = kind_ == Kind::own ? options.loss : options.output;
  if (!name.empty()) output_ = &runtime::find_port(name, outputs, "output") - outputs.data();
  const ir::Type& type = model[model.outputs()[output_].node].type;
  require(is_float(type.dtype), "output '", outputs[output_].name, "' is ", type.dtype,
          ", and only floats have gradients");
  require(kind_ != Kind::classes || type.rank() > 0, "output '", outputs[output_].name,
          "' has no axis of classes");
  shape_ = type.shape;
  if (class_axis_)
    class_axis_ = blaming("class_axis", [&] { return normalize_axis(*class_axis_, type.rank()); });
}

std::optional<std::int64_t> Loss::classes() const {
  if (kind_ != Kind::classes || (!class_axis_ && shape_.size() > 2)) return std::nullopt;
  const ir::Dim& size = shape_[class_axis_.value_or(std::ssize(shape_) - 1)];
  return size.is_constant() ? std::optional(size.value()) : std::nullopt;
}

std::int64_t Loss::find_class_axis(const Tensor& labels) const {
  const std::int64_t last = std::ssize(shape_) - 1;
  if (class_axis_ || last < 2) return class_axis_.value_or(last);
  const auto fits = [](const ir::Dim& size, std::int64_t given) { return !differ(size, given); };
  const bool has_all_others =
      std::ssize(labels.shape()) >= last &&
      std::equal(shape_.begin(), shape_.end() - 1, labels.shape().begin(), fits);
  return has_all_others && (shape_.back().is_constant() || !shape_[1].is_constant()) ? last : 1;
}

Loss::Labelling Loss::fit(const std::optional<Tensor>& labels) const {
  require(labels.has_value() == takes_labels(),
          takes_labels() ? "the labels are missing"
                         : "the model computes its own loss, and takes its labels as inputs");
  if (!labels) return {};
  require(!is_coded(labels->dtype()), "the labels are ", labels->dtype(),
          ": expected integers or floats");
  return {labels->dtype(), std::ssize(labels->shape()),
          kind_ == Kind::classes ? find_class_axis(*labels) : 0};
}

int Loss::count_chunks(const Tensor& labels, std::int64_t max_logits) const {
  constexpr std::int64_t most = 64;
  if (kind_ != Kind::classes || is_float(labels.dtype()) || !are_many(shape_.back())) return 1;
  const std::int64_t wanted = ceil_div(labels.size() * shape_.back().value(), max_logits);
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(wanted, 1, most)));
}

Measures Loss::build(Value output, Value labels, const Labelling& labelling, Value samples,
                     int chunks) const {
  output.graph().set_origin(takes_labels() ? std::string(labels_origin) : "the loss");
  return blaming(output.graph().origin(), [&]() -> Measures {
    if (kind_ == Kind::classes) return cross_entropy(output, labels, labelling.class_axis, chunks);
    if (kind_ == Kind::binary) return binary_cross_entropy(output, labels);
    const Value x = widen(output);
    if (kind_ == Kind::own)
      return {as_scalar(mean(x, all_axes(x.rank()))), cast(samples, x.dtype()), like(x, 0)};
    const Value error = x - shaped_like(cast(labels, x.dtype()), x);
    return average(error * error, size_of(x), {});
  });
}

}  // namespace syclone::train
