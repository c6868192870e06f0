#include "ops/linalg/product.hpp"

#include "ops/elementwise/map.hpp"
#include "ops/linalg/portable/product.hpp"

namespace syclone::ops {
namespace {

class PortableLauncher final : public ProductLauncher {
 public:
  PortableLauncher(Lowering& lowering, const EpilogueSpec& epilogue)
      : lowering_(lowering), epilogue_(epilogue) {}

  [[nodiscard]] View rows(Emitter& emit, const View& view, bool is_image) const override {
    return !is_image && view.layout.strides.back() == 1 ? view : make_dense(emit, view, view.dtype);
  }
  [[nodiscard]] std::string rows_name() const override { return "plain left factor"; }

  void launch(ProductProblem outline, const View& a, const RightFactor& factor,
              const View& result) const override {
    const View b = prepare_right(lowering_, "plain " + factor.name, factor, outline);
    const PendingProduct problem{outline, a, b, result, {lowering_, epilogue_}};
    visit_arithmetic(lowering_.type().dtype, [&]<class T>(T) {
      using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
      lowering_.emitter().launch(
          [=](Binder& bind) { return portable::Product<Sum>{problem(bind)}; }, work_of(outline));
    });
  }

 private:
  Lowering& lowering_;
  EpilogueSpec epilogue_;
};

}  // namespace

constinit decltype(tuned_launcher) tuned_launcher;

PendingEpilogue::PendingEpilogue(Lowering& lowering, const EpilogueSpec& epilogue,
                                 std::optional<DType> float_type)
    : epilogue_(epilogue) {
  std::size_t operand = epilogue.first_operand();
  if (epilogue.has_bias) bias_ = dense_input(lowering, operand++, DType::float32);
  if (epilogue.has_residual) {
    const bool holds_floats = is_float(lowering.operands()[operand].dtype);
    residual_ = dense_input(lowering, operand, holds_floats ? float_type : std::nullopt);
  }
}

Epilogue PendingEpilogue::operator()(Binder& bind) const {
  return {epilogue_.scale, bias_ ? bind.read(*bias_).as<float>() : nullptr,
          residual_ ? bind.read(*residual_) : Source{}, epilogue_.activation};
}

std::string describe(const Window& window) {
  std::string text;
  for (const Window::Axis& axis : {window.z, window.y, window.x}) {
    if (axis.input == 1 && axis.kernel.value() == 1) continue;
    text += concat(text.empty() ? "" : " by ", axis.kernel.value(), " of ", axis.input);
    if (axis.stride != 1) text += concat("/", axis.stride);
    if (axis.dilation != 1) text += concat(" dilated ", axis.dilation);
  }
  return text;
}

std::string describe(const ProductProblem& p, std::string_view factors) {
  return concat(p.batches > 1 ? concat(p.batches, " of ") : "", p.m, "x", p.n, "x", p.depth, " ",
                factors, p.windowed ? ", window " + describe(p.window) : "");
}

ProductProblem PendingProduct::operator()(Binder& bind) const {
  ProductProblem bound = outline;
  if (a) bound.a = bind.read(*a);
  bound.b = bind.read(b);
  if (c) bound.c = bind.write(*c);
  bound.epilogue = epilogue(bind);
  return bound;
}

void RightFactor::describe(const View& prepared, std::int64_t k_axes,
                           ProductProblem& problem) const {
  const std::int64_t n_axis = prepared.layout.rank() - k_axes - 1;
  problem.b_row_stride = static_cast<std::int32_t>(prepared.layout.strides[n_axis]);
  if (problem.batches > 1)
    problem.b_batch = Indexer(prepared.layout.axes(0, n_axis).broadcast_to(batch));
}

View ProductLauncher::prepare_right(Lowering& lowering, const std::string& key,
                                    const RightFactor& factor, ProductProblem& outline) const {
  View b = lowering.prepared(factor.operand, key, [&](Emitter& emit, const View& view) {
    const View made = rows(emit, factor.read(emit, view), factor.tap_axes > 0);
    return factor.tap_axes > 0 ? make_dense(emit, made, made.dtype) : made;
  });
  factor.describe(b, factor.tap_axes + 1, outline);
  return b;
}

bool is_tunable(const EpilogueSpec& epilogue, DType result, const ir::Type& right) {
  return epilogue.quantization || (computes_in_float(result) && product(right.shape) != 0);
}

std::unique_ptr<ProductLauncher> ProductLauncher::make(Lowering& lowering,
                                                       const EpilogueSpec& epilogue) {
  if (is_tunable(epilogue, lowering.type().dtype, lowering.operands()[1])) {
    if (auto tuned = tuned_launcher(lowering.emitter().target(), lowering, epilogue)) return tuned;
  }
  return std::make_unique<PortableLauncher>(lowering, epilogue);
}

}  // namespace syclone::ops
