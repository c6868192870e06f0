// Operators that make tensors from nothing but numbers.
#include <algorithm>

#include "ir/registry.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/portable/map.hpp"
#include "ops/movement/view.hpp"

namespace syclone::ops {
namespace {

using ir::Call;

/// 0, 1, 2 and so on. The operand is how many.
struct Iota final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    const ir::Dims count = operands[0].integers();
    require(count.size() == 1, "expected scalars, but got the shape ", operands[0].shape);
    ir::Type type{DType::int64, {max(count.front(), 0)}};
    if (ir::is_trackable(type)) type.elements = ir::to_dims(all_axes(type.shape.front().value()));
    return type;
  }
  [[nodiscard]] ir::Role role(std::size_t /*operand*/) const override { return ir::Role::integers; }

  [[nodiscard]] Value padded(ir::Padding& padding) const override { return padding.as_it_is(); }

  [[nodiscard]] Value decompose(Value result) const override {
    const Value count = cast(as_scalar(result.input(0)), DType::int64);
    return ir::standard("Range", {like(count, 0), count, like(count, 1)}, result.type());
  }

  View lower(Lowering& lowering) const override {
    View result = lowering.allocate_result();
    lowering.emitter().launch([result](Binder& bind) {
      return portable::Iota{bind.write(result).as<std::int64_t>(),
                            static_cast<std::uint32_t>(result.layout.size())};
    });
    return result;
  }
};

/// ceil((limit - start) / step), for floats as ONNX's shape inference rounds it.
Value count_steps(Value start, Value limit, Value step) {
  if (is_float(start.dtype())) {
    const Value steps = cast(limit - start, DType::float64) / cast(step, DType::float64);
    return cast(apply(Fn::ceil, {steps}), DType::int64);
  }
  const Value span = cast(limit, DType::int64) - cast(start, DType::int64);
  if (step.scalar() == 1) return span;
  step = cast(step, DType::int64);
  const Value sign = clamp(step, like(step, -1), like(step, 1));
  return keep_if(less(like(span, 0), span * sign), (span - sign) / step + 1);
}

Value define_range(const Call& call) {
  if (is_half(call[0].dtype())) {
    return cast(invoke("Range", {widen(call[0]), widen(call[1]), widen(call[2])}), call[0].dtype());
  }
  const Value start = as_scalar(call[0]);
  const Value step = as_scalar(call[2]);
  require(step.scalar() != 0, "delta is zero");
  const Value steps = cast(iota(count_steps(start, as_scalar(call[1]), step)), start.dtype());
  const Value offsets = step.scalar() == 1 ? steps : steps * step;
  return start.scalar() == 0 ? offsets : offsets + start;
}

Value define_constant(const Call& call) {
  ir::Graph& graph = call.graph;
  if (call.has("value_int")) {
    return squeeze(graph.integers({call.get<std::int64_t>("value_int")}), {0});
  }
  if (call.has("value_ints")) return graph.integers(call.get<ir::Integers>("value_ints"));
  if (call.has("value_float")) return graph.scalar(call.get<float>("value_float"), DType::float32);
  if (call.has("value_floats")) {
    const auto& values = call.get<std::vector<float>>("value_floats");
    const Tensor tensor = Tensor::empty(DType::float32, {std::ssize(values)});
    std::ranges::copy(values, tensor.data<float>());
    return graph.constant(tensor);
  }
  if (call.has("value_string"))
    return call.constant(Tensor::of_strings({call.get<std::string>("value_string")}, {}));
  if (call.has("value_strings")) {
    const auto& texts = call.get<std::vector<std::string>>("value_strings");
    return call.constant(Tensor::of_strings(texts, {std::ssize(texts)}));
  }
  return call.constant(call.get<Tensor>(call.has("sparse_value") ? "sparse_value" : "value"));
}

Value define_constant_of_shape(const Call& call) {
  const Value value = call.has("value") ? call.graph.constant(call.get<Tensor>("value"))
                                        : call.graph.scalar(0, DType::float32);
  require(value.dtype() != DType::string, "its value is a string: expected a number");
  return expand(reshape(value, call.graph.integers({})), call[0]);
}

[[maybe_unused]] const bool has_generate_operators = ir::register_operators({
    {"Constant", define_constant},
    {"ConstantOfShape", define_constant_of_shape},
    {"Range", define_range},
});

}  // namespace

Value iota(Value count) { return ir::make<Iota>({count}); }

}  // namespace syclone::ops
