// Element-wise ops, and the arithmetic on values that other ops are written in.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/gradient.hpp"
#include "ops/kernels/map.hpp"

namespace syclone::ops {

using ir::Pullback;
using ir::Value;
using ir::Values;

/// One scalar function of operands that broadcast. A cast is `identity` with a result type.
struct Elementwise final : ir::Op {
  Elementwise(Fn fn, DType result) : fn(fn), result(result) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;
  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override;
  [[nodiscard]] Values gradients(const Pullback& p) const override;
  [[nodiscard]] Value decompose(Value y) const override;
  [[nodiscard]] Value batched(const ir::Batching& batch) const override {
    return batch.by_broadcasting();
  }
  [[nodiscard]] Value padded(ir::Padding& padding) const override {
    return padding.by_broadcasting();
  }
  [[nodiscard]] bool can_be_sampled() const override { return true; }

  Fn fn;
  DType result;
};

/// Several element-wise ops as one program.
struct Chain final : ir::Op {
  Chain(const Program& program, DType arithmetic, DType result, std::int64_t rank)
      : program(program), arithmetic(arithmetic), result(result), rank(rank) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override;
  View lower(Lowering& lowering) const override;
  [[nodiscard]] bool keeps_magnitude() const override;
  [[nodiscard]] bool needs_float64() const override { return arithmetic == DType::float64; }

  Program program;
  DType arithmetic;  ///< float32, float64 or int64.
  DType result;
  std::int64_t rank;  ///< May exceed the operands', as constants are part of the program.
};

Value apply(Fn fn, const std::vector<Value>& operands);
Value cast(Value x, DType dtype);

/// Whether `value` is the result of `fn`.
bool is(Value value, Fn fn);

/// The x of which `slope` is GELU's derivative, as its gradient writes that. Else null.
Value find_gelu_of(Value slope);

/// A scalar of `value`'s type.
inline Value like(Value value, double number) {
  return value.graph().scalar(number, value.dtype());
}

inline Value select(Value condition, Value a, Value b) {
  return apply(Fn::select, {condition, a, b});
}

}  // namespace syclone::ops

namespace syclone::ir {

inline Value operator+(Value a, Value b) { return ops::apply(Fn::add, {a, b}); }
inline Value operator-(Value a, Value b) { return ops::apply(Fn::sub, {a, b}); }
inline Value operator*(Value a, Value b) { return ops::apply(Fn::mul, {a, b}); }
inline Value operator/(Value a, Value b) { return ops::apply(Fn::div, {a, b}); }
inline Value operator+(Value a, double b) { return a + ops::like(a, b); }
inline Value operator-(Value a, double b) { return a - ops::like(a, b); }
inline Value operator/(Value a, double b) { return a / ops::like(a, b); }
inline Value operator*(Value a, double b) { return a * ops::like(a, b); }
inline Value operator-(double a, Value b) { return ops::like(b, a) - b; }
inline Value operator/(double a, Value b) { return ops::like(b, a) / b; }
inline Value operator-(Value a) { return ops::apply(Fn::neg, {a}); }

}  // namespace syclone::ir
