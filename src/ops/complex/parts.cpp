#include "ops/complex/parts.hpp"

#include <cstring>

#include "device/lowering.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/sparse/sparse_operators.hpp"

namespace syclone::ops::planar {
namespace {

constexpr std::string_view no_standard =
    "ONNX cannot compute with complex inputs or outputs: make their parts those";

struct Join final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype == DType::float64 ? DType::complex128 : DType::complex64,
            operands[0].shape};
  }

  View lower(Lowering& lowering) const override {
    View result = lowering.emitter().allocate(lowering.type().dtype, lowering.shape());
    for (const int index : {0, 1})
      copy(lowering.emitter(), lowering.input(index), result.part(index));
    return result;
  }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const auto [re, im] = split(p.seed());
    return {re, im};
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }
  [[nodiscard]] Value decompose(Value /*result*/) const override { fail(no_standard); }
};

struct Part final : ir::Op {
  explicit Part(int index) : index(index) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {real_type(operands[0].dtype), operands[0].shape};
  }

  View lower(Lowering& lowering) const override { return lowering.input(0).part(index); }
  [[nodiscard]] bool takes_complex() const override { return true; }

  [[nodiscard]] Values gradients(const Pullback& p) const override {
    const Value zeros = zeros_like(p.seed());
    return {join(index == 0 ? Number{p.seed(), zeros} : Number{zeros, p.seed()})};
  }

  [[nodiscard]] Value simplified(const Values& operands) const override {
    return operands[0].as<Join>() != nullptr ? operands[0].input(index) : Value();
  }

  [[nodiscard]] Value batched(const ir::Batching& batch) const override { return batch.as_it_is(); }
  [[nodiscard]] Value decompose(Value /*result*/) const override { fail(no_standard); }

  int index;
};

Value part_of(Value z, int index) {
  if (z.as<Join>() != nullptr) return z.input(index);
  const auto* constant = z.as<ir::Constant>();
  if (constant == nullptr) return ir::make<Part>({z}, index);
  const Tensor part = Tensor::empty(real_type(z.dtype()), constant->tensor.shape());
  const int size = size_of(part.dtype());
  for (std::int64_t place = 0; place < part.size(); ++place)
    std::memcpy(part.data<std::byte>() + place * size,
                constant->tensor.data<std::byte>() + (2 * place + index) * size, size);
  return z.graph().constant(part);
}

}  // namespace

Number split(Value z) {
  require(!as_sparse(z), "it cannot combine a sparse operand with a complex one");
  if (is_complex(z.dtype())) return {part_of(z, 0), part_of(z, 1)};
  return {z, zeros_like(z)};
}

Value join(const Number& z) {
  require(!as_sparse(z.re), "a traced sparse tensor cannot be complex: keep its parts apart");
  require(z.re.dtype() == wide_type(z.re.dtype()) && z.im.dtype() == z.re.dtype(), "the parts are ",
          z.re.dtype(), " and ", z.im.dtype(), ": expected both float32 or both float64");
  if (z.re.shape() == z.im.shape()) return ir::make<Join>({z.re, z.im});
  const Value re = expand(z.re, shape_of(z.im));
  return ir::make<Join>({re, conform(expand(z.im, shape_of(z.re)), re)});
}

bool is_zero(Value part) {
  return (is_expansion(part.node()) ? part.input(0) : part).scalar() == 0;
}

Value cast(Value x, DType dtype) {
  const auto [re, im] = split(is_complex(x.dtype()) ? x : ops::cast(x, real_type(dtype)));
  if (dtype == DType::boolean) return either(ops::cast(re, dtype), ops::cast(im, dtype));
  if (!is_complex(dtype)) return ops::cast(re, dtype);
  return join({ops::cast(re, real_type(dtype)), ops::cast(im, real_type(dtype))});
}

Values call_real(std::string_view name, const Call& call, const Values& inputs) {
  Call real = call;
  real.inputs = inputs;
  Values results = std::ranges::any_of(inputs, [](Value x) { return as_sparse(x).has_value(); })
                       ? find_sparse_definition(std::string(name))(real)
                       : (*ir::find_operator(name))(real);
  call.heeded.merge(real.heeded);
  return results;
}

}  // namespace syclone::ops::planar
