// Pooling.
#include "graph/registry.hpp"
#include "ops/view.hpp"
#include "ops/window.hpp"

namespace syclone::ops {
namespace {

using ir::Call;
using Kind = StencilProblem::Kind;

/// On a channels-last image.
struct Pool final : ir::Op {
  Pool(Kind kind, Sliding sliding) : kind(kind), sliding(std::move(sliding)) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Type& x = operands[0];
    return {x.dtype, sliding.result_shape(x.shape, x.shape.back())};
  }

  ir::View lower(ir::Lowering& lowering) const override {
    return launch_stencil(lowering, kind,
                          sliding.window(ir::to_shape(lowering.operands()[0].shape)));
  }

  Kind kind;
  Sliding sliding;
};

Value pool(const Call& call, Kind kind) {
  require(call.output_count == 1, "the output of indices is not supported");
  const Sliding sliding(call, ir::to_dims(call.get<Shape>("kernel_shape")));
  return move_axis(ir::make<Pool>({move_axis(call[0], 1, -1)}, kind, sliding), -1, 1);
}

[[maybe_unused]] const bool registered = ir::register_operators({
    {"AveragePool",
     [](const Call& call) {
       return pool(call,
                   call.flag("count_include_pad") ? Kind::average_with_padding : Kind::average);
     }},
    {"MaxPool", [](const Call& call) { return pool(call, Kind::maximum); }},
});

}  // namespace
}  // namespace syclone::ops
