#include "ops/elementwise/map.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/error.hpp"
#include "backends/cpu/basic/copy.hpp"
#include "backends/gpu/kernels.hpp"
#include "ops/elementwise/portable/map.hpp"
#include "ops/elementwise/expression.hpp"

namespace syclone::ops {
namespace {


/// The CPU kernel pays for each run along the innermost axis, so a short one moves outwards.
void lengthen_runs(std::vector<Layout>& layouts) {
  constexpr std::int64_t short_run = 8;
  const Extents shape = layouts.front().shape;
  if (shape.size() < 2 || shape.back() >= short_run || shape.end()[-2] <= shape.back()) return;
  Axes order = all_axes(std::ssize(shape));
  std::swap(order.end()[-1], order.end()[-2]);
  for (Layout& layout : layouts) layout = layout.transposed(order);
}

bool moves_in_quads(const View& view, bool may_broadcast) {
  const Layout& layout = view.layout;
  const auto is_whole = [](std::int64_t count) { return count % gpu::quad == 0; };
  if ((!computes_in_float(view.dtype) && view.dtype != DType::boolean) ||
      !is_whole(layout.shape.back())) {
    return false;
  }
  if (layout.strides.back() == 0) return may_broadcast;
  return layout.strides.back() == 1 && is_whole(layout.offset) &&
         std::all_of(layout.strides.begin(), layout.strides.end() - 1, is_whole);
}

/// Launches the CPU's kernel for runs or for transposing, if one of them fits.
bool copy_on_cpu(Emitter& emit, const View& from, const View& to) {
  std::array layouts{from.layout.broadcast_to(to.shape()), to.layout};
  merge_axes(layouts);
  auto [input, output] = layouts;
  const int threads = emit.target().compute_units;
  const std::int64_t last = input.rank() - 1;
  if (from.dtype != to.dtype || output.strides.back() != 1) return false;

  if (const std::int64_t bytes = input.shape.back() * size_of(to.dtype);
      input.strides.back() == 1) {
    if (bytes < cpu::Copy::min_run_bytes) return false;
    const cpu::CopyProblem outline{.input_at = Indexer(input.axes(0, last)),
                                   .output_at = Indexer(output.axes(0, last)),
                                   .runs = to_int32(input.axes(0, last).size()),
                                   .run_bytes = bytes};
    emit.launch([=](Binder& bind) {
      cpu::CopyProblem problem = outline;
      problem.input = bind.read(from);
      problem.output = bind.write(to);
      return cpu::Copy(problem, threads);
    });
    return true;
  }

  const std::int64_t across = std::ranges::find(input.strides, 1) - input.strides.begin();
  if (to.dtype != DType::float32 || across > last || input.strides.back() == 0 ||
      input.shape[across] < 4)
    return false;
  Axes order = all_axes(input.rank());
  std::rotate(order.begin() + across, order.begin() + across + 1, order.end() - 1);
  input = input.transposed(order);
  output = output.transposed(order);
  const cpu::TransposeProblem outline{.input_at = Indexer(input.axes(0, last - 1)),
                                      .output_at = Indexer(output.axes(0, last - 1)),
                                      .input_stride = to_int32(input.strides[last]),
                                      .output_stride = to_int32(output.strides[last - 1]),
                                      .batches = to_int32(input.axes(0, last - 1).size()),
                                      .rows = to_int32(input.shape[last - 1]),
                                      .columns = to_int32(input.shape[last])};
  emit.launch([=](Binder& bind) {
    cpu::TransposeProblem problem = outline;
    problem.input = bind.read(from).as<float>();
    problem.output = bind.write(to).as<float>();
    return cpu::Transpose(problem, threads);
  });
  return true;
}

}  // namespace

void launch_map(Emitter& emit, const Program& program, DType type,
                const std::vector<View>& inputs, const View& output) {
  if (output.layout.size() == 0) return;
  const Target target = emit.target();
  std::vector<Layout> layouts;
  layouts.reserve(1 + inputs.size());
  layouts.push_back(output.layout);
  for (const View& input : inputs) layouts.push_back(input.layout.broadcast_to(output.shape()));
  merge_axes(layouts);
  if (target.kernels == KernelFamily::cpu) lengthen_runs(layouts);

  const View to = output.with(layouts.front());
  std::vector<View> from;
  from.reserve(inputs.size());
  MapProblem outline{.program = program, .output = {}, .output_at = Indexer(to.layout)};
  outline.count = static_cast<std::uint32_t>(to.layout.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    from.push_back(inputs[index].with(layouts[index + 1]));
    outline.inputs.at(index).at = Indexer(from.back().layout);
  }
  const auto problem = [outline, from, to](Binder& bind) {
    MapProblem bound = outline;
    for (std::size_t index = 0; index < from.size(); ++index) {
      bound.inputs.at(index).source = bind.read(from[index]);
    }
    bound.output = bind.write(to);
    return bound;
  };

  const bool is_copy = program.length == 1 && program.steps.front().fn == Fn::identity;
  const bool is_exact =
      type == DType::boolean || (is_copy && is_byte_integer(type) && output.dtype == type);
  const bool fuses = std::ranges::all_of(program.steps, is_fusible, &Program::Step::fn);
  const bool tunable = fuses && (computes_in_float(type) || is_exact);
  const bool is_wide = type == DType::float64;
  if ((tunable || (fuses && is_wide)) && target.kernels == KernelFamily::cpu) {
    emit.launch(
        [=](Binder& bind) { return cpu::Map(problem(bind), is_wide, target.compute_units); });
  } else if (tunable && target.kernels == KernelFamily::gpu && moves_in_quads(to, false) &&
             std::ranges::all_of(from,
                                 [](const View& view) { return moves_in_quads(view, true); })) {
    // Long work-items pay once their groups fill the device.
    if (outline.count / gpu::LongMap::group_elements < 4U * target.compute_units) {
      emit.launch([=](Binder& bind) { return gpu::ShortMap{problem(bind)}; });
    } else if (target.local_memory_is_fast) {
      emit.launch([=](Binder& bind) { return gpu::LongMap{problem(bind)}; });
    } else {
      emit.launch([=](Binder& bind) { return gpu::LoneMap{problem(bind)}; });
    }
  } else {
    visit_arithmetic(type, [&]<class T>(T) {
      emit.launch([=](Binder& bind) { return portable::Map<T>{problem(bind)}; });
    });
  }
}

void copy(Emitter& emit, const View& from, const View& to) {
  if (to.layout.size() == 0 ||
      (emit.target().kernels == KernelFamily::cpu && copy_on_cpu(emit, from, to)))
    return;
  static const Program identity = compile(Expression::call(Fn::identity, 1)).value();
  launch_map(emit, identity, to.dtype == DType::float64 ? to.dtype : from.dtype, {from}, to);
}

View make_dense(Emitter& emit, const View& view, DType dtype) {
  if (view.dtype == dtype && view.layout.is_dense() && view.is_aligned()) {
    return view.with({view.shape(), dense_strides(view.shape()), view.layout.offset});
  }
  View dense = emit.allocate(dtype, view.shape());
  copy(emit, view, dense);
  return dense;
}

View dense_input(Lowering& lowering, std::size_t operand, std::optional<DType> dtype) {
  return lowering.prepared(operand, dtype ? concat("dense ", *dtype) : "dense",
                           [&](Emitter& emit, const View& view) {
                             return make_dense(emit, view, dtype.value_or(view.dtype));
                           });
}

View pad(Emitter& emit, const View& view, const Shape& before, const Shape& after,
         const View& filler, DType dtype) {
  Shape shape = view.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += before[axis] + after[axis];
  View padded = emit.allocate(dtype, shape);
  Layout inner = padded.layout;
  for (std::int64_t axis = 0; axis < inner.rank(); ++axis) {
    const std::int64_t extent = view.shape()[axis];
    copy(emit, filler, padded.with(inner.sliced(axis, 0, before[axis])));
    copy(emit, filler, padded.with(inner.sliced(axis, before[axis] + extent, after[axis])));
    inner = inner.sliced(axis, before[axis], extent);
  }
  copy(emit, view, padded.with(inner));
  return padded;
}

View zero(Emitter& emit, DType dtype, const Shape& shape) {
  const Tensor tensor = Tensor::empty(dtype, shape);
  std::memset(tensor.data(), 0, tensor.bytes());
  return emit.constant(tensor);
}

View split_axis(View view, std::int64_t axis, std::int64_t outer) {
  auto& [shape, strides, offset] = view.layout;
  shape[axis] /= outer;
  strides.insert(strides.begin() + axis, strides[axis] * shape[axis]);
  shape.insert(shape.begin() + axis, outer);
  return view;
}

}  // namespace syclone::ops
