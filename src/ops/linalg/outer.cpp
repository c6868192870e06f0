#include "ops/linalg/outer.hpp"

#include <algorithm>

#include "backends/cpu/products/gemm.hpp"
#include "backends/gpu/training.hpp"
#include "ops/linalg/portable/outer.hpp"
#include "ops/kernels/visit_float.hpp"
#include "ops/reduce/reduction.hpp"
#include "ops/elementwise/map.hpp"
#include "backends/gpu/lowerings/staging.hpp"

namespace syclone::ops {
namespace {


/// Tiles that leave the device idle are split along the rows, as far as that fills one wave.
std::int32_t split_for_gpu(const OuterProblem& p, const Target& target) {
  constexpr std::int64_t step_rows = gpu::Outer<Float16, true>::step_rows;
  constexpr std::int64_t min_steps = 4;
  const std::int64_t room =
      std::int64_t{2} * target.compute_units / gpu::Outer<float, false>{p}.tiles();
  const std::int64_t splits =
      std::max<std::int64_t>(std::min(room, p.rows / (min_steps * step_rows)), 1);
  return to_int32(
      std::min(round_up(ceil_div<std::int64_t>(p.rows, splits), step_rows), max_elements));
}

}  // namespace

View launch_outer(Emitter& emit, const OuterFactors& factors, DType type, DType factor_type,
                  DType storage) {
  const Target target = emit.target();
  const KernelFamily kernels = computes_in_float(type) ? target.kernels : KernelFamily::portable;
  const std::int64_t batch_axes = factors.a.layout.rank() - 2;
  const Window window = factors.window.value_or(Window{});
  Extents shape = factors.a.layout.axes(0, batch_axes).shape;
  for (const std::int64_t size :
       {factors.a.shape().back(), std::int64_t{window.taps()}, factors.b.shape().back()})
    shape.push_back(size);
  if (factors.a.layout.size() == 0 || factors.b.layout.size() == 0) {
    const View nothing = zero(emit, storage);
    return nothing.with(nothing.layout.broadcast_to(shape));
  }

  const auto as_rows = [&](const View& view) {
    if (kernels == KernelFamily::gpu) return gpu::align_rows(emit, view, factor_type);
    const DType wanted = kernels == KernelFamily::cpu ? DType::float32 : view.dtype;
    return view.dtype == wanted && view.layout.strides.back() == 1 ? view
                                                                   : make_dense(emit, view, wanted);
  };
  const View a = as_rows(factors.a);
  const View b = as_rows(factors.b);
  OuterProblem outline{.batches = to_int32(a.layout.axes(0, batch_axes).size()),
                       .rows = to_int32(a.shape()[batch_axes]),
                       .m = to_int32(factors.a.shape().back()),
                       .n = to_int32(b.shape().back()),
                       .a_row_stride = to_int32(a.layout.strides[batch_axes]),
                       .b_row_stride = to_int32(b.layout.strides[batch_axes]),
                       .a_batch = Indexer(a.layout.axes(0, batch_axes)),
                       .b_batch = Indexer(b.layout.axes(0, batch_axes)),
                       .windowed = factors.window.has_value(),
                       .window = window,
                       .scale = factors.scale};
  constexpr std::int32_t portable_rows = 1 << 14;  // Longer sums in one run would lose digits.
  const cpu::Outer divided(outline, target.compute_units);
  outline.split_rows = kernels == KernelFamily::cpu   ? divided.problem.split_rows
                       : kernels == KernelFamily::gpu ? split_for_gpu(outline, target)
                                                      : portable_rows;

  const DType wide = type == DType::float64 ? type : DType::float32;
  const bool is_split = outline.splits() > 1;
  View sums = emit.allocate(is_split || kernels == KernelFamily::cpu ? wide : storage,
                            {outline.splits(), outline.batches, outline.m, outline.columns()});
  const auto launch = [&](const auto& make) {
    emit.launch(
        [=](Binder& bind) {
          OuterProblem problem = outline;
          problem.a = bind.read(a);
          problem.b = bind.read(b);
          problem.c = bind.write(sums);
          return make(problem);
        },
        {2.0 * outline.batches * outline.rows * outline.m * outline.columns()});
  };
  if (kernels == KernelFamily::cpu) {
    launch([=](const OuterProblem& p) { return cpu::Outer(p, target.compute_units); });
  } else if (kernels == KernelFamily::portable) {
    visit_wide(type, [&]<class T>(T) {
      launch([](const OuterProblem& p) { return portable::Outer<T>{p}; });
    });
  } else {
    visit_float(factor_type, [&]<class T>(T) {
      if (is_half(factor_type) && target.tensor_cores)
        return launch([](const OuterProblem& p) { return gpu::Outer<T, true>{p}; });
      launch([](const OuterProblem& p) { return gpu::Outer<T, false>{p}; });
    });
  }
  if (is_split) sums = launch_reduction(emit, {}, sums, {0}, wide, storage);

  Extents padded = shape;
  padded.back() = outline.n;
  return sums.with({shape, dense_strides(padded)});
}

}  // namespace syclone::ops
