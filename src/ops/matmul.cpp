// Matrix products.
#include "graph/registry.hpp"
#include "ops/elementwise.hpp"
#include "ops/product.hpp"
#include "ops/view.hpp"

namespace syclone::ops {
namespace {

using ir::Call;
using ir::Dims;

/// Multiplies the matrices in the last two axes, and broadcasts the axes before them.
struct MatMul final : Product {
  using Product::Product;

  [[nodiscard]] ir::OpPtr with(const Tail& other) const override {
    return std::make_shared<MatMul>(other);
  }
  [[nodiscard]] std::int64_t column_axis(std::int64_t rank) const override { return rank - 1; }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const Dims& a = operands[0].shape;
    const Dims& b = operands[1].shape;
    require(operands[0].dtype == operands[1].dtype && !differ(a.back(), b.end()[-2]),
            "cannot multiply ", operands[0].dtype, a, " by ", operands[1].dtype, b);
    Dims shape = ir::broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
    shape.insert(shape.end(), {a.end()[-2], b.back()});
    return {operands[0].dtype, shape};
  }

  ir::View lower(ir::Lowering& lowering) const override {
    const ProductLauncher launcher(lowering);
    const ir::View a = lowering.prepared(
        0, "left factor",
        [&](ir::Emitter& emit, const ir::View& view) { return launcher.rows(emit, view, false); });
    const ir::View b =
        lowering.prepared(1, "right factor", [&](ir::Emitter& emit, const ir::View& view) {
          Axes order = all_axes(view.layout.rank());
          std::swap(order.end()[-1], order.end()[-2]);
          return launcher.right_factor(emit, view.with(view.layout.transposed(order)), 1);
        });

    const Extents shape = lowering.shape();
    const Extents batch(shape.begin(), shape.end() - 2);
    const auto batch_of = [&](const Layout& matrices) {
      return matrices.axes(0, matrices.rank() - 2).broadcast_to(batch);
    };
    ProductProblem p;
    p.n = p.c_row_stride = static_cast<std::int32_t>(shape.back());
    p.depth = static_cast<std::int32_t>(a.shape().back());
    p.b_row_stride = static_cast<std::int32_t>(b.layout.strides.end()[-2]);

    // Matrices that share one right factor are the rows of one product, if they are evenly spaced.
    const Layout rows = a.layout.axes(0, a.layout.rank() - 1);
    const bool shared = b.layout.axes(0, b.layout.rank() - 2).size() == 1;
    if (const auto stacked = rows.reshaped({rows.size()}); shared && stacked) {
      p.m = static_cast<std::int32_t>(rows.size());
      p.a_row_stride = static_cast<std::int32_t>(stacked->strides.front());
    } else {
      p.batches = static_cast<std::int32_t>(element_count(batch));
      p.m = static_cast<std::int32_t>(shape.end()[-2]);
      p.a_row_stride = static_cast<std::int32_t>(a.layout.strides.end()[-2]);
      p.a_batch = Indexer(batch_of(a.layout));
      p.b_batch = Indexer(batch_of(b.layout));
      p.c_batch_stride = p.m * p.n;
    }
    return launcher.launch(p, a, b, tail, lowering.allocate_result());
  }
};

Value define_matmul(const Call& call) {
  const Value a = call[0];
  const Value b = call[1];
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply scalars");
  // A vector is a matrix of one row on the left, and of one column on the right.
  const Value c = ir::make<MatMul>(
      {a.rank() == 1 ? unsqueeze(a, {0}) : a, b.rank() == 1 ? unsqueeze(b, {1}) : b}, Tail{});
  Axes added;
  if (a.rank() == 1) added.push_back(-2);
  if (b.rank() == 1) added.push_back(-1);
  return added.empty() ? c : squeeze(c, added);
}

Value define_gemm(const Call& call) {
  require(call[0].rank() == 2 && call[1].rank() == 2, "expected matrices, but got the shapes ",
          call[0].shape(), " and ", call[1].shape());
  const auto factor = [&](std::size_t index, const char* flag) {
    return call.flag(flag) ? transpose(call[index], {1, 0}) : call[index];
  };
  const auto scaled = [&](Value x, const char* name) {
    const float scale = call.get(name, 1.0F);
    if (scale == 1) return x;
    return is_float(x.dtype()) ? x * scale : cast(cast(x, DType::float64) * scale, x.dtype());
  };
  const Value c =
      scaled(ir::make<MatMul>({factor(0, "transA"), factor(1, "transB")}, Tail{}), "alpha");
  return call[2] && call.get("beta", 1.0F) != 0 ? c + scaled(call[2], "beta") : c;
}

[[maybe_unused]] const bool registered = ir::register_operators({
    {"Gemm", define_gemm},
    {"MatMul", define_matmul},
});

}  // namespace
}  // namespace syclone::ops
