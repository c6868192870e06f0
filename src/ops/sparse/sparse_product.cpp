// The product of two sparse matrices, whose pattern is known before it runs.
#include <algorithm>

#include "ops/elementwise/map.hpp"
#include "ops/sparse/portable/sparse.hpp"
#include "ops/sparse/sparse.hpp"
#include "ops/sparse/sparse_launch.hpp"
#include "ops/sparse/tuned.hpp"

namespace syclone::ops {
namespace {

Value multiply_on(const Pattern& result, const Sparse& a, const Sparse& b, bool transposes);

class TimesSparse final : public ir::Op {
 public:
  explicit TimesSparse(std::shared_ptr<const sparse::Product> product)
      : product_(std::move(product)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    check_values(operands[0], product_->left.size());
    check_values(operands[1], product_->right.size());
    return {operands[0].dtype, {product_->result.size()}};
  }

  View lower(Lowering& lowering) const override {
    // A list of all terms is faster than a search, but its memory must stay in proportion.
    constexpr std::int64_t max_terms_per_entry = 8;
    Emitter& emit = lowering.emitter();
    const sparse::Product& p = *product_;
    const DType type = lowering.type().dtype;
    const View a = dense_input(lowering, 0, type);
    const View b = dense_input(lowering, 1, type);
    View result = emit.allocate(type, lowering.shape());
    if (tuned_times_sparse(emit.target(), emit, p, a, b, result)) return result;
    const std::int64_t entries = std::int64_t{p.left.size()} + p.right.size() + p.result.size();
    if (p.work().back() <= std::min(max_terms_per_entry * entries, max_elements)) {
      const sparse::BlockLimits limits = RowSums::limits(emit.target(), p.work().back(), 1);
      launch_terms(emit, p.terms(), p.schedule(limits), a, b, result);
    } else {
      match_rows(emit, a, b, result);
    }
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Sparse a{product_->left, p.operand(0)};
    const Sparse b{product_->right, p.operand(1)};
    const Sparse seed{product_->result, p.seed()};
    Values found{multiply_on(a.pattern, seed, b, !product_->transposes)};
    if (!p.wanted[1]) return found;
    if (product_->transposes) return {found[0], multiply_on(b.pattern, transpose(seed), a, false)};
    const sparse::DerivedPtr turned = sparse::transposed(b.pattern);
    const Value of_turned = multiply_on(turned->pattern, transpose(seed), transpose(a), true);
    return {found[0], sum_selected({{turned->from.front().inverse(), of_turned}}, turned)};
  }

  [[nodiscard]] Value decompose(Value result) const override {
    const auto& [offsets, left, right] = product_->terms();
    sparse::Indices owners;
    for (std::int32_t entry = 0; entry < product_->result.size(); ++entry)
      owners.resize(sparse::span_of(offsets)[entry + 1], entry);
    ir::Graph& graph = result.graph();
    return decompose_row_sums(gather(result.input(0), graph.constant(left), 0) *
                                  gather(result.input(1), graph.constant(right), 0),
                              sparse::tensor_of(owners), product_->result.size());
  }

 private:
  [[nodiscard]] Work work() const { return {2.0 * product_->work().back()}; }

  void match_rows(Emitter& emit, const View& a, const View& given, const View& result) const {
    const sparse::Product& p = *product_;
    const sparse::Derived* turned = p.transposes ? nullptr : &p.turned_right();
    const View b = turned ? launch_selection(emit, turned->from.front(), given) : given;
    const PatternViews left(emit, p.left);
    const PatternViews right(emit, turned ? turned->pattern : p.right);
    const View rows = emit.shared_constant(p.result.coordinates(0));
    const View columns = emit.shared_constant(p.result.indices());
    visit_wide(result.dtype, [&]<class T>(T) {
      const auto make = [=](Binder& bind) {
        return portable::MatchRows<T>{left.with(bind, bind.read(a).as<T>()),
                                      right.with(bind, bind.read(b).as<T>()),
                                      bind.read(rows).as<std::int32_t>(),
                                      bind.read(columns).as<std::int32_t>(),
                                      bind.write(result).as<T>(),
                                      static_cast<std::uint32_t>(result.layout.size())};
      };
      emit.launch(make, work());
    });
  }

  std::shared_ptr<const sparse::Product> product_;
};

Value multiply_on(const Pattern& result, const Sparse& a, const Sparse& b, bool transposes) {
  return ir::make<TimesSparse>({a.values, b.values},
                               sparse::Product::part(a.pattern, b.pattern, transposes, result));
}

}  // namespace

Sparse multiply(const Sparse& a, const Sparse& b) {
  const auto product = sparse::Product::whole(a.pattern, b.pattern);
  return {product->result, ir::make<TimesSparse>({a.values, b.values}, product)};
}

}  // namespace syclone::ops
