#include "ops/reduce.hpp"

#include <algorithm>

#include "graph/registry.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/gpu/kernels.hpp"
#include "kernels/portable/reduce.hpp"
#include "ops/build.hpp"
#include "ops/map.hpp"
#include "ops/view.hpp"

namespace syclone::ops {
namespace {

using ir::Call;

/// Into how many equal parts a long fold is cut so that all threads get one.
std::int32_t count_parts(const ReduceProblem& p, int threads) {
  constexpr std::int64_t min_part_elements = 1 << 13;
  const std::int64_t items = std::int64_t{p.outer} * ceil_div(p.inner, cpu::Reduce::strip);
  // Narrow strips of long rows are also slow to read, and short parts keep them in the cache.
  const std::int64_t size = std::int64_t{p.length} * p.inner;
  const std::int64_t wanted =
      std::max<std::int64_t>(4 * threads / items, p.inner > 1 ? size >> 16 : 1);
  auto parts = std::min<std::int64_t>({wanted, size / min_part_elements, p.length / 64});
  while (parts > 1 && p.length % parts != 0) --parts;
  return static_cast<std::int32_t>(std::max<std::int64_t>(parts, 1));
}

/// Each of its work-items folds in one run, whose rounding error grows with its length. The
/// portable kernel folds in blocks.
bool suits_column_kernel(std::int32_t length) {
  constexpr std::int32_t max_run = 1024;
  return gpu::ReduceColumns::slices <= length && length <= max_run * gpu::ReduceColumns::slices;
}

void launch_on_cpu(ir::Emitter& emit, const ReduceProblem& outline, const ir::View& from,
                   const ir::View& to) {
  emit.launch([=, threads = emit.target().compute_units](ir::Binder& bind) {
    ReduceProblem problem = outline;
    problem.input = bind.read(from);
    problem.output = bind.write(to);
    return cpu::Reduce(problem, threads);
  });
}

struct Reduce final : ir::Op {
  Reduce(Fn fn, bool mean, Axes axes) : fn(fn), mean(mean), axes(std::move(axes)) {
    std::ranges::sort(this->axes);
  }

  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    ir::Type type{operands[0].dtype, operands[0].shape};
    for (const std::int64_t axis : axes) type.shape[axis] = 1;
    return type;
  }

  [[nodiscard]] ir::OpPtr permuted(const Axes& permutation) const override {
    return std::make_shared<Reduce>(fn, mean, permute(inverse_permutation(permutation), axes));
  }

  ir::View lower(ir::Lowering& lowering) const override {
    ir::Emitter& emit = lowering.emitter();
    const Target target = emit.target();
    const DType dtype = lowering.type().dtype;
    const bool tunable = computes_in_float(dtype);
    const bool on_cpu = tunable && target.kernels == KernelFamily::cpu;

    // The folded axes are brought together where the last of them is.
    ir::View x = lowering.input(0);
    Axes order = all_axes(x.layout.rank());
    const auto inner = order.begin() + axes.back() + 1;
    std::stable_partition(order.begin(), inner, [&](std::int64_t axis) {
      return !std::ranges::binary_search(axes, axis);
    });
    x = make_dense(emit, x.with(x.layout.transposed(order)), on_cpu ? DType::float32 : x.dtype);
    const auto count = [&](std::int64_t first, std::int64_t last) {
      return static_cast<std::int32_t>(x.layout.axes(first, last).size());
    };
    const std::int64_t first = axes.back() + 1 - std::ssize(axes);
    const ReduceProblem outline{fn,
                                mean,
                                {},
                                {},
                                count(0, first),
                                count(first, axes.back() + 1),
                                count(axes.back() + 1, x.layout.rank())};

    ir::View result = lowering.allocate_result();
    const auto problem = [=](ir::Binder& bind) {
      ReduceProblem bound = outline;
      bound.input = bind.read(x);
      bound.output = bind.write(result);
      return bound;
    };
    if (const std::int32_t parts = on_cpu ? count_parts(outline, target.compute_units) : 1;
        parts > 1) {
      const ir::View partial = emit.allocate(DType::float32, {outline.outer, parts, outline.inner});
      launch_on_cpu(
          emit, {fn, mean, {}, {}, outline.outer * parts, outline.length / parts, outline.inner}, x,
          partial);
      launch_on_cpu(emit, {fn, mean, {}, {}, outline.outer, parts, outline.inner}, partial, result);
    } else if (on_cpu) {
      launch_on_cpu(emit, outline, x, result);
    } else if (tunable && target.kernels == KernelFamily::gpu && outline.inner == 1) {
      emit.launch([=](ir::Binder& bind) { return gpu::ReduceRows{problem(bind)}; });
    } else if (tunable && target.kernels == KernelFamily::gpu && outline.inner % gpu::quad == 0 &&
               suits_column_kernel(outline.length)) {
      emit.launch([=](ir::Binder& bind) { return gpu::ReduceColumns{problem(bind)}; });
    } else {
      visit_arithmetic(dtype == DType::boolean ? DType::uint64 : dtype, [&]<class T>(T) {
        emit.launch([=](ir::Binder& bind) { return portable::Reduce<T>{problem(bind)}; });
      });
    }
    return result;
  }

  Fn fn;
  bool mean;
  Axes axes;
};

Value fold_axes(Fn fn, bool mean, Value x, const Axes& axes) {
  return axes.empty() ? x : ir::make<Reduce>({x}, fn, mean, normalize_axes(axes, x.rank()));
}

auto reduction(Fn fn, bool mean = false) {
  return [=](const Call& call) {
    Axes axes = call.fixed_list("axes", 1);
    if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = all_axes(call[0].rank());
    const Value result = fold_axes(fn, mean, call[0], axes);
    return call.flag("keepdims", true) ? result : squeeze(result, axes);
  };
}

/// A reduction of a function of the elements, with another function applied to the result.
auto sum_of(Value (*before)(Value), Fn after) {
  return [=](const Call& call) {
    Call inner = call;
    inner.inputs[0] = before(call[0]);
    const Value sum = reduction(Fn::add)(inner);
    if (after == Fn::identity) return sum;
    return cast(apply(after, {is_float(sum.dtype()) ? sum : cast(sum, DType::float64)}),
                sum.dtype());
  };
}

/// Shifted by the largest element, so that no power overflows.
Value define_log_sum_exp(const Call& call) {
  Call inner = call;
  inner.attributes["keepdims"] = std::int64_t{1};
  const Value x = inner.inputs[0] =
      cast(call[0], is_float(call[0].dtype()) ? wide_type(call[0].dtype()) : DType::float64);
  const Value top = reduction(Fn::maximum)(inner);
  const Value shift =
      select(less(apply(Fn::abs, {top}), like(x, std::numeric_limits<double>::infinity())), top,
             like(x, 0));
  inner.inputs[0] = apply(Fn::exp, {x - shift});
  const Value result = cast(apply(Fn::log, {reduction(Fn::add)(inner)}) + shift, call[0].dtype());
  return reshape(result, shape_of(reduction(Fn::add)(call)));
}

Value square(Value x) { return x * x; }

[[maybe_unused]] const bool registered = ir::register_operators({
    {"GlobalAveragePool", [](const Call& call) { return mean(call[0], spatial_axes(call[0])); }},
    {"GlobalMaxPool",
     [](const Call& call) { return reduce(Fn::maximum, call[0], spatial_axes(call[0])); }},
    {"ReduceL1", sum_of([](Value x) { return apply(Fn::abs, {x}); }, Fn::identity)},
    {"ReduceL2", sum_of(square, Fn::sqrt)},
    {"ReduceLogSum", sum_of([](Value x) { return x; }, Fn::log)},
    {"ReduceLogSumExp", define_log_sum_exp},
    {"ReduceMax", reduction(Fn::maximum)},
    {"ReduceMean", reduction(Fn::add, true)},
    {"ReduceMin", reduction(Fn::minimum)},
    {"ReduceProd", reduction(Fn::mul)},
    {"ReduceSum", reduction(Fn::add)},
    {"ReduceSumSquare", sum_of(square, Fn::identity)},
});

}  // namespace

Value reduce(Fn fn, Value x, const Axes& axes) { return fold_axes(fn, false, x, axes); }

Value mean(Value x, const Axes& axes) { return fold_axes(Fn::add, true, x, axes); }

bool is_mean(Value value, const Axes& axes) {
  const auto* op = value.as<Reduce>();
  return op != nullptr && op->mean && op->axes == axes;
}

Axes spatial_axes(Value image) {
  require(image.rank() >= 2, "expected a batch and a channel axis, but the shape is ",
          image.shape());
  Axes axes = all_axes(image.rank());
  axes.erase(axes.begin(), axes.begin() + 2);
  return axes;
}

}  // namespace syclone::ops
