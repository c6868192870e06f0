#include "ops/sparse/sparse.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/sparse/portable/sparse.hpp"
#include "ops/sparse/sparse_launch.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::ops {
namespace {

using sparse::Selection;

struct SelectedView {
  const Selection& selection;
  View values;
  std::optional<View> factor;
};

template <int Terms>
View launch_selected(Emitter& emit, const std::array<SelectedView, Terms>& terms) {
  std::array<std::array<std::optional<View>, 3>, Terms> views;
  for (auto view = views.begin(); const auto& [selection, values, factor] : terms) {
    const Tensor* places = selection.places();
    *view++ = {values, places ? std::optional(emit.shared_constant(*places)) : std::nullopt,
               factor};
  }
  View result = emit.allocate(terms.front().values.dtype, {terms.front().selection.size()});
  visit_wide(result.dtype, [&]<class T>(T) {
    emit.launch([=, target = emit.target()](Binder& bind) {
      const auto read = [&](const std::optional<View>& view) {
        return view ? bind.read(*view) : Source{};
      };
      portable::SumSelected<T, Terms> kernel{
          {}, bind.write(result).as<T>(), static_cast<std::uint32_t>(result.layout.size())};
      for (auto term = kernel.terms.begin(); const auto& [values, places, factor] : views) {
        *term++ = {read(values).template as<T>(), read(places).template as<std::int32_t>(),
                   read(factor).template as<T>()};
      }
      if (auto tuned = tuned_sum_selected<T>(target, kernel.terms, {kernel.result, kernel.count}))
        return *std::move(tuned);
      return Launch(kernel);
    });
  });
  return result;
}

/// Operands: each term's values, and after them its factor if it has one.
struct SumSelected final : ir::Op {
  struct Term {
    Selection selection;
    std::size_t operand;
    bool has_factor;
  };

  SumSelected(std::vector<Term> terms, std::shared_ptr<const void> source)
      : terms(std::move(terms)), source(std::move(source)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    for (const Term& term : terms)
      check_values(operands[term.operand], term.selection.source_size());
    return {operands[0].dtype, {terms.front().selection.size()}};
  }

  View lower(Lowering& lowering) const override {
    const DType type = lowering.type().dtype;
    const auto view = [&](const Term& term) {
      return SelectedView{term.selection, dense_input(lowering, term.operand, type),
                          term.has_factor
                              ? std::optional(dense_input(lowering, term.operand + 1, type))
                              : std::nullopt};
    };
    Emitter& emit = lowering.emitter();
    const SelectedView first = view(terms.front());
    if (terms.size() == 2) return launch_selected<2>(emit, {first, view(terms.back())});
    return first.factor ? launch_selected<1>(emit, {first})
                        : launch_selection(emit, first.selection, first.values);
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    Values found;
    for (const auto& [selection, values, factor] : terms_of(p.result)) {
      found.push_back(sum_selected({{selection.inverse(), p.seed(), factor}}));
      if (factor) found.push_back(sum(p.seed() * sum_selected({{selection, values}}), {0}));
    }
    return found;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    Value total;
    for (auto [selection, term, factor] : terms_of(result)) {
      if (factor) term = term * factor;
      // A place of -1 is the last element.
      if (const Tensor* places = selection.places())
        term = gather(pad_axis(term, 0, 0, 1), result.graph().constant(*places), 0);
      total = total ? total + term : term;
    }
    return total;
  }

  std::vector<Term> terms;
  std::shared_ptr<const void> source;
};

/// Operands: the values, and the dense matrix.
struct TimesDense final : ir::Op {
  TimesDense(Pattern pattern, bool is_wide) : pattern(std::move(pattern)), is_wide(is_wide) {}

  [[nodiscard]] bool needs_float64() const override { return is_wide; }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    check_values(operands[0], pattern.size());
    check_dense(operands[1], operands[0].dtype, pattern.columns());
    return {operands[0].dtype, {pattern.rows(), operands[1].shape[1]}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType type = lowering.type().dtype;
    const View values = dense_input(lowering, 0, type);
    const View x = dense_input(lowering, 1, type);
    View result = emit.allocate(type, lowering.shape());
    SparseMultiplier(emit, pattern, {type, is_wide}, x.shape()[1]).launch(emit, values, x, result);
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    return {
        sample(pattern, p.seed(), p.operand(1)),
        p.wanted[1] ? multiply(transpose({pattern, p.operand(0)}), p.seed(), is_wide) : Value()};
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const DType type = is_wide ? DType::float64 : result.dtype();
    const Value rows = gather(result.input(1), result.graph().constant(pattern.indices()), 0);
    return cast(decompose_row_sums(cast(unsqueeze(result.input(0), {1}), type) * cast(rows, type),
                                   pattern.coordinates(0), pattern.rows()),
                result.dtype());
  }

  Pattern pattern;
  bool is_wide;
};

struct SampleProduct final : ir::Op {
  explicit SampleProduct(Pattern pattern) : pattern(std::move(pattern)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    check_dense(operands[0], operands[0].dtype, pattern.rows());
    check_dense(operands[1], operands[0].dtype, pattern.columns());
    require(!differ(operands[0].shape[1], operands[1].shape[1]), "the factors have ",
            operands[0].shape[1], " and ", operands[1].shape[1], " terms");
    return {operands[0].dtype, {pattern.size()}};
  }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const DType type = lowering.type().dtype;
    const View u = dense_input(lowering, 0, type);
    const View v = dense_input(lowering, 1, type);
    const View rows = emit.shared_constant(pattern.coordinates(0));
    const View columns = emit.shared_constant(pattern.indices());
    return launch_sample(emit, rows, columns, u, v);
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Sparse seed{pattern, p.seed()};
    return {multiply(seed, p.operand(1)),
            p.wanted[1] ? multiply(transpose(seed), p.operand(0)) : Value()};
  }

  [[nodiscard]] Value decompose(Value result) const override {
    ir::Graph& graph = result.graph();
    return sum(gather(result.input(0), graph.constant(pattern.coordinates(0)), 0) *
                   gather(result.input(1), graph.constant(pattern.indices()), 0),
               {1});
  }

  Pattern pattern;
};

bool has_duplicates(const Assembly& assembly) {
  return assembly.sources && assembly.sources->size() != assembly.pattern.size();
}

/// Where the given entries go, if they only change places.
Selection reordering_of(const Assembly& assembly) {
  const auto& [pattern, sources] = assembly;
  return sources && !has_duplicates(assembly) ? Selection(sources->indices(), pattern.size())
                                              : Selection(pattern.size());
}

Value times_ones(const Pattern& pattern, Value x, bool transposes) {
  const Sparse ones{pattern, filled(x.graph(), 1, x.dtype(), {pattern.size()})};
  return squeeze(multiply(transposes ? transpose(ones) : ones, unsqueeze(x, {1})), {1});
}

void check_type(DType type) {
  require(type == DType::float32 || type == DType::float64, "a sparse tensor's values are ", type,
          ": expected float32 or float64");
}

}  // namespace

void check_values(const ir::Type& values, std::int64_t size) {
  check_type(values.dtype);
  require(values.rank() == 1 && !differ(values.shape[0], size), "the values have the shape ",
          values.shape, ": expected [", size, "]");
}

void check_dense(const ir::Type& x, DType dtype, std::int64_t rows) {
  check_type(dtype);
  require(x.dtype == dtype, "the dense operand is ", x.dtype, ": expected ", dtype);
  require(x.rank() == 2, "the dense operand has the shape ", x.shape, ": expected a matrix");
  require(!differ(x.shape[0], rows), "the dense operand has a size of ", x.shape[0],
          " where the sparse one has ", rows);
}

Value sum_selected(const std::vector<Selected>& terms, std::shared_ptr<const void> source) {
  std::vector<SumSelected::Term> parts;
  Values operands;
  for (const auto& [selection, values, factor] : terms) {
    parts.push_back({selection, operands.size(), static_cast<bool>(factor)});
    operands.push_back(values);
    if (factor) operands.push_back(factor);
  }
  return ir::make<SumSelected>(operands, std::move(parts), std::move(source));
}

std::vector<Selected> terms_of(Value value) {
  std::vector<Selected> terms;
  if (const auto* op = value.as<SumSelected>()) {
    for (const auto& [selection, operand, has_factor] : op->terms)
      terms.push_back(
          {selection, value.input(operand), has_factor ? value.input(operand + 1) : Value()});
  }
  return terms;
}

Sparse take(const sparse::DerivedPtr& derived, Value values) {
  return {derived->pattern, sum_selected({{derived->from.front(), values}}, derived)};
}

Sparse gather_entries(const std::shared_ptr<const Assembly>& assembly, Value values) {
  const auto& [pattern, sources] = *assembly;
  const Value sums = has_duplicates(*assembly) ? times_ones(*sources, values, false) : values;
  return {pattern, sum_selected({{reordering_of(*assembly), sums}}, assembly)};
}

Value spread_entries(const std::shared_ptr<const Assembly>& assembly, Value values) {
  values = sum_selected({{reordering_of(*assembly).inverse(), values}}, assembly);
  return has_duplicates(*assembly) ? times_ones(*assembly->sources, values, true) : values;
}

Value to_dense(const Sparse& a) {
  const Value flat = sum_selected({{sparse::within_dense(a.pattern).inverse(), a.values}});
  return reshape(flat, flat.graph().integers(a.pattern.shape()));
}

Value multiply(const Sparse& a, Value x, bool is_wide) {
  return ir::make<TimesDense>({a.values, x}, a.pattern, is_wide);
}

Value sample(const Pattern& pattern, Value u, Value v) {
  return ir::make<SampleProduct>({u, v}, pattern);
}

View launch_selection(Emitter& emit, const Selection& selection, const View& values) {
  if (selection.places() == nullptr) return values;
  return launch_selected<1>(emit, {SelectedView{selection, values, std::nullopt}});
}

Value decompose_row_sums(Value terms, const Tensor& owners, std::int64_t rows) {
  ir::Graph& graph = terms.graph();
  const Value zeros = filled(graph, 0, terms.dtype(), {rows, shape_of(terms, 1, terms.rank())});
  return add_slices(zeros, cast(graph.constant(owners), DType::int64), terms, 0);
}

}  // namespace syclone::ops
