// Random operators. A seed fixes a session's sequence of results, which is not any other runtime's.
#include "ops/elementwise/random.hpp"

#include <bit>
#include <numbers>
#include <random>

#include "device/lowering.hpp"
#include "ops/build.hpp"
#include "ops/elementwise/portable/random.hpp"

namespace syclone::ops {
namespace {

/// Floats strictly between 0 and 1. Operands: the shape, and perhaps the number of the draw,
/// which the context counts otherwise.
struct Uniform final : ir::Op {
  explicit Uniform(std::uint64_t seed) : seed(seed) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {DType::float32, operands[0].integers()};
  }
  [[nodiscard]] ir::Role role(std::size_t operand) const override {
    return operand == 0 ? ir::Role::integers : ir::Role::data;
  }
  [[nodiscard]] bool is_random() const override { return true; }

  View lower(Lowering& lowering) const override {
    Emitter& emit = lowering.emitter();
    const bool counts = lowering.operands().size() == 1;
    const View tick = counts ? emit.allocate(DType::uint64, {}) : lowering.input(1);
    View result = lowering.allocate_result();
    if (counts) {
      emit.launch([=](Binder& bind) {
        return portable::Tick{bind.draw_counter(), bind.write(tick).as<std::uint64_t>()};
      });
    }
    emit.launch([=, seed = seed](Binder& bind) {
      return portable::Uniform{seed, bind.read(tick).as<std::uint64_t>(), bind.write(result),
                               static_cast<std::uint32_t>(result.layout.size())};
    });
    return result;
  }

  [[nodiscard]] Value decompose(Value result) const override {
    ir::Graph& graph = result.graph();
    return ir::standard("RandomUniformLike", {filled(graph, 0, DType::float32, {result.input(0)})},
                        result.type());
  }

  std::uint64_t seed;
};

Value draw(const Call& call, Value shape) {
  const auto seed = call.attributes.find("seed");
  if (seed == call.attributes.end()) return ir::make<Uniform>({shape}, std::random_device()());
  const auto* whole = std::get_if<std::int64_t>(&seed->second);
  return ir::make<Uniform>(
      {shape}, whole != nullptr ? *whole : std::bit_cast<std::uint32_t>(call.get<float>("seed")));
}

Value uniform(const Call& call, Value shape) {
  const double low = call.get("low", 0.0F);
  return draw(call, shape) * (call.get("high", 1.0F) - low) + low;
}

/// The Box-Muller transform.
Value normal(const Call& call, Value shape) {
  const Value radius = apply(Fn::sqrt, {apply(Fn::log, {draw(call, shape)}) * -2});
  return radius * apply(Fn::cos, {draw(call, shape) * (2 * std::numbers::pi)}) *
             call.get("scale", 1.0F) +
         call.get("mean", 0.0F);
}

auto random(Value (*distribution)(const Call&, Value)) {
  return [distribution](const Call& call) {
    const Value shape = call[0] ? shape_of(call[0]) : call.graph.integers(call.get<Shape>("shape"));
    return cast(distribution(call, shape),
                type_attribute(call, "dtype", call[0] ? call[0].dtype() : DType::float32));
  };
}

Value define_bernoulli(const Call& call) {
  const Value chance = widen(call[0]);
  return cast(less(cast(draw(call, shape_of(chance)), chance.dtype()), chance),
              type_attribute(call, "dtype", call[0].dtype()));
}

/// The largest of the logits, each with Gumbel noise added.
Value define_multinomial(const Call& call) {
  const Value logits = unsqueeze(cast(input_of_rank(call, 0, 2), DType::float32), {1});
  const Value noise = draw(
      call,
      list_of(call.graph, {extent(logits, 0), call.integer("sample_size", 1), extent(logits, 2)}));
  const Value scores = logits - apply(Fn::log, {apply(Fn::log, {noise}) * -1});
  return cast(squeeze(invoke("ArgMax", {scores}, {{"axis", std::int64_t{2}}}), {2}),
              type_attribute(call, "dtype", DType::int32));
}

std::vector<Value> define_dropout(const Call& call) {
  const Value x = call[0];
  const DType mask_type = call.opset < 10 ? x.dtype() : DType::boolean;
  if (!call[2] || call[2].scalar() == 0 || (call[1] && call[1].scalar() == 0))
    return {x, expand(call.graph.scalar(1, mask_type), shape_of(x))};
  const Value given =
      call[1] ? cast(as_scalar(call[1]), DType::float32) : call.graph.scalar(0.5, DType::float32);
  const Value ratio = select(as_scalar(call[2]), given, like(given, 0));
  const Value mask = less_equal(ratio, draw(call, shape_of(x)));
  return {select(mask, x / cast(like(ratio, 1) - ratio, x.dtype()), like(x, 0)), mask};
}

/// Inputs: the shape, and an integer that decides the draw together with the attribute `seed`.
Value define_seeded_uniform(const Call& call) {
  return ir::make<Uniform>({input_of_rank(call, 0, 1), cast(as_scalar(call[1]), DType::uint64)},
                           call.integer("seed", 0));
}

[[maybe_unused]] const bool has_random_operators = ir::register_operators({
    {"Bernoulli", define_bernoulli},
    {"Dropout", define_dropout},
    {"Multinomial", define_multinomial},
    {"RandomNormal", random(normal)},
    {"RandomNormalLike", random(normal)},
    {"RandomUniform", random(uniform)},
    {"RandomUniformLike", random(uniform)},
    {"syclone.SeededUniform", define_seeded_uniform},
});

}  // namespace

Value redraw(Value random, std::uint64_t stream, Value tick) {
  return random.as<Uniform>() != nullptr ? ir::make<Uniform>({random.input(0), tick}, stream)
                                         : random;
}

}  // namespace syclone::ops
