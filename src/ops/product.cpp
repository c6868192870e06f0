#include "ops/product.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "kernels/cpu/kernels.hpp"
#include "kernels/gpu/kernels.hpp"
#include "kernels/portable/product.hpp"
#include "kernels/portable/stage.hpp"
#include "ops/map.hpp"

namespace syclone::ops {
namespace {

using ir::View;
using BindProblem = std::function<ProductProblem(ir::Binder&)>;

ir::Work work_of(const ProductProblem& p) { return {2.0 * p.batches * p.m * p.n * p.k()}; }

template <class Visitor>
void visit_factor(DType type, const Visitor& visitor) {
  if (type == DType::float32) return visitor(float{});
  if (type == DType::float16) return visitor(Float16{});
  visitor(BFloat16{});
}

View stage(ir::Emitter& emit, const View& view, DType dtype) {
  const std::int64_t width = vector_bytes / size_of(dtype);
  const std::int64_t columns = view.shape().back();
  Shape vectors = view.shape();
  vectors.back() = round_up(columns, width);
  View staged = emit.allocate(dtype, vectors);
  vectors.back() /= width;

  Layout input{vectors, view.layout.strides};
  input.strides.back() *= width;
  Layout column{vectors, Strides(vectors.size(), 0)};
  column.strides.back() = width;
  // Neighbouring work-items read neighbouring addresses, as their writes are wide anyway.
  Axes order = all_axes(input.rank());
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::int64_t axis) { return std::abs(input.strides[axis]); });

  visit_factor(dtype, [&]<class T>(T) {
    const portable::Stage<T> outline{{},
                                     {},
                                     Indexer(input.transposed(order)),
                                     Indexer(Layout::dense(vectors).transposed(order)),
                                     Indexer(column.transposed(order)),
                                     static_cast<std::int32_t>(columns),
                                     static_cast<std::int32_t>(view.layout.strides.back()),
                                     static_cast<std::uint32_t>(element_count(vectors))};
    emit.launch([=](ir::Binder& bind) {
      portable::Stage<T> kernel = outline;
      kernel.input = bind.read(view);
      kernel.output = bind.write(staged);
      return kernel;
    });
  });
  return staged;
}

View pack(ir::Emitter& emit, View view, std::int64_t k_rank) {
  if (view.dtype != DType::float32) view = make_dense(emit, view, DType::float32);
  const std::int64_t n_axis = view.layout.rank() - k_rank - 1;
  const Layout batch = view.layout.axes(0, n_axis);
  const Layout k = view.layout.axes(n_axis + 1, view.layout.rank());
  const cpu::PackProblem outline{
      .batch_at = Indexer(batch),
      .k_at = Indexer(k),
      .column_stride = static_cast<std::int32_t>(view.layout.strides[n_axis]),
      .batches = static_cast<std::int32_t>(batch.size()),
      .n = static_cast<std::int32_t>(view.shape()[n_axis]),
      .k = static_cast<std::int32_t>(k.size())};
  Shape shape = batch.shape;
  shape.insert(shape.end(), {round_up(outline.n, cpu::panel_width()), outline.k});
  View packed = emit.allocate(DType::float32, shape);
  emit.launch([=, threads = emit.target().compute_units](ir::Binder& bind) {
    cpu::PackProblem problem = outline;
    problem.input = bind.read(view).as<float>();
    problem.output = bind.write(packed).as<float>();
    return cpu::Pack(problem, threads);
  });
  return packed;
}

template <class TileShape>
std::int64_t count_tiles(const ProductProblem& p) {
  return std::int64_t{p.batches} * ceil_div(p.m, TileShape::rows) *
         ceil_div(p.n, TileShape::columns);
}

template <class T, class TileShape>
void launch_tiles(ir::Emitter& emit, const ProductProblem& outline, const BindProblem& problem) {
  // A problem with too few tiles to fill the device is also split along k.
  constexpr std::int32_t min_split_steps = 4;
  const auto steps = ceil_div<std::int32_t>(outline.k(), gpu::GemmSchedule::step_bytes / sizeof(T));
  const std::int64_t room = 2 * emit.target().compute_units / count_tiles<TileShape>(outline);
  const auto wanted =
      room < 3 || steps < 3 * min_split_steps
          ? 1
          : static_cast<std::int32_t>(std::min<std::int64_t>(room, steps / min_split_steps));
  const std::int32_t steps_per_split = ceil_div(steps, wanted);
  const std::int32_t splits = ceil_div(steps, steps_per_split);
  const gpu::GemmSchedule schedule{Divisor(ceil_div(outline.n, TileShape::columns)),
                                   Divisor(ceil_div(outline.m, TileShape::rows)), Divisor(splits),
                                   Divisor(outline.depth), steps_per_split};
  const auto launch_gemm = [&](const BindProblem& bound) {
    if (outline.windowed) {
      emit.launch(
          [=](ir::Binder& bind) { return gpu::Gemm<T, TileShape, true>{bound(bind), schedule}; }, work_of(outline));
    } else {
      emit.launch(
          [=](ir::Binder& bind) { return gpu::Gemm<T, TileShape, false>{bound(bind), schedule}; }, work_of(outline));
    }
  };
  if (splits == 1) return launch_gemm(problem);

  const std::int32_t size = outline.batches * outline.m * outline.n;
  const View partial = emit.allocate(DType::float32, {splits, size});
  launch_gemm([=](ir::Binder& bind) {
    ProductProblem part = problem(bind);
    part.c = bind.write(partial);
    part.epilogue = {};
    return part;
  });
  emit.launch([=](ir::Binder& bind) {
    const ProductProblem whole = problem(bind);
    return gpu::SumSplits{bind.read(partial).as<float>(), whole.c, whole.epilogue,
                          Divisor(whole.c_row_stride),    size,    splits};
  });
}

template <class T>
void launch_on_gpu(ir::Emitter& emit, const ProductProblem& outline, const BindProblem& problem) {
  if constexpr (!std::is_same_v<T, float>) {
    if (emit.target().tensor_cores) {
      // The largest tile that still gives every multiprocessor work, and that is not mostly empty.
      // With a short k the epilogue dominates, and small tiles hide its latency better.
      const std::int64_t units = emit.target().compute_units;
      const bool wide = round_up(outline.n, gpu::LargeTile::columns) * 8 <=
                        round_up(outline.n, gpu::TallTile::columns) * 9;
      if (outline.k() >= 256 && wide && count_tiles<gpu::LargeTile>(outline) >= units) {
        return launch_tiles<T, gpu::LargeTile>(emit, outline, problem);
      }
      if (outline.m > gpu::SmallTile::rows && count_tiles<gpu::TallTile>(outline) >= units) {
        return launch_tiles<T, gpu::TallTile>(emit, outline, problem);
      }
      return launch_tiles<T, gpu::SmallTile>(emit, outline, problem);
    }
  }
  launch_tiles<T, gpu::FmaTile>(emit, outline, problem);
}

}  // namespace

PendingEpilogue::PendingEpilogue(ir::Lowering& lowering, const Tail& tail, KernelFamily kernels)
    : tail_(tail) {
  std::size_t operand = 2;
  if (tail.has_bias) bias_ = dense_input(lowering, operand++, DType::float32);
  if (tail.has_residual) {
    residual_ =
        dense_input(lowering, operand,
                    kernels == KernelFamily::cpu ? std::optional(DType::float32) : std::nullopt);
  }
}

Epilogue PendingEpilogue::operator()(ir::Binder& bind) const {
  return {tail_.scale, bias_ ? bind.read(*bias_).as<float>() : nullptr,
          residual_ ? bind.read(*residual_) : Source{}, tail_.activation};
}

ProductLauncher::ProductLauncher(ir::Lowering& lowering)
    : lowering_(lowering),
      kernels_(computes_in_float(lowering.type().dtype) &&
                       product(lowering.operands()[1].shape) != 0
                   ? lowering.emitter().target().kernels
                   : KernelFamily::portable),
      factor_type_(lowering.factor_type()) {}

View ProductLauncher::rows(ir::Emitter& emit, const View& view, bool dense) const {
  const Layout& layout = view.layout;
  bool ready =
      view.dtype == factor_type_ && (dense ? layout.is_dense() : layout.strides.back() == 1);
  if (kernels_ != KernelFamily::gpu)
    return ready && !dense ? view : make_dense(emit, view, factor_type_);

  const std::int64_t width = vector_bytes / size_of(factor_type_);
  ready = ready && view.is_aligned() && layout.shape.back() % width == 0;
  for (std::int64_t axis = 0; axis + 1 < layout.rank(); ++axis) {
    ready = ready && (layout.shape[axis] == 1 || layout.strides[axis] % width == 0);
  }
  if (!ready) return stage(emit, view, factor_type_);
  return dense ? make_dense(emit, view, factor_type_) : view;
}

View ProductLauncher::right_factor(ir::Emitter& emit, const View& view, std::int64_t k_rank) const {
  return kernels_ == KernelFamily::cpu ? pack(emit, view, k_rank) : rows(emit, view, k_rank > 1);
}

View ProductLauncher::launch(const ProductProblem& outline, const View& a, const View& b,
                             const Tail& tail, View result) const {
  ir::Emitter& emit = lowering_.emitter();
  const PendingEpilogue epilogue(lowering_, tail, kernels_);

  const BindProblem problem = [=](ir::Binder& bind) {
    ProductProblem bound = outline;
    bound.a = bind.read(a);
    bound.b = bind.read(b);
    bound.c = bind.write(result);
    bound.epilogue = epilogue(bind);
    return bound;
  };

  const DType dtype = lowering_.type().dtype;
  if (kernels_ == KernelFamily::cpu) {
    emit.launch([=, threads = emit.target().compute_units](ir::Binder& bind) {
      return cpu::Gemm(problem(bind), threads); }, work_of(outline));
  } else if (kernels_ == KernelFamily::gpu) {
    visit_factor(factor_type_, [&]<class T>(T) { launch_on_gpu<T>(emit, outline, problem); });
  } else {
    visit_arithmetic(dtype, [&]<class T>(T) {
      using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
      emit.launch([=](ir::Binder& bind) { return portable::Product<Sum>{problem(bind)}; }, work_of(outline));
    });
  }
  return result;
}

}  // namespace syclone::ops
