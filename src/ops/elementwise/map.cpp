#include "ops/elementwise/map.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/error.hpp"
#include "ops/elementwise/expression.hpp"
#include "ops/elementwise/portable/map.hpp"
#include "ops/elementwise/tuned.hpp"

namespace syclone::ops {

constinit decltype(tuned_map) tuned_map;
constinit decltype(tuned_copy) tuned_copy;

PendingMap::PendingMap(const Program& program, DType type, std::vector<View> inputs, View output)
    : outline{.program = program, .output = {}, .output_at = Indexer(output.layout)},
      type(type),
      inputs(std::move(inputs)),
      output(std::move(output)) {
  outline.count = static_cast<std::uint32_t>(this->output.layout.size());
  for (std::size_t index = 0; const View& input : this->inputs)
    outline.inputs.at(index++).at = Indexer(input.layout);
}

MapProblem PendingMap::operator()(Binder& bind) const {
  MapProblem bound = outline;
  for (std::size_t index = 0; index < inputs.size(); ++index)
    bound.inputs.at(index).source = bind.read(inputs[index]);
  bound.output = bind.write(output);
  return bound;
}

bool PendingMap::is_fusible() const {
  return std::ranges::all_of(outline.program.steps, syclone::is_fusible, &Program::Step::fn);
}

bool PendingMap::fits_float() const {
  const Program& program = outline.program;
  const bool is_copy = program.length == 1 && program.steps.front().fn == Fn::identity;
  return computes_in_float(type) || type == DType::boolean ||
         (is_copy && is_byte_integer(type) && output.dtype == type);
}

void launch_map(Emitter& emit, const Program& program, DType type, const std::vector<View>& inputs,
                const View& output) {
  if (output.layout.size() == 0) return;
  std::vector<Layout> layouts;
  layouts.reserve(1 + inputs.size());
  layouts.push_back(output.layout);
  for (const View& input : inputs) layouts.push_back(input.layout.broadcast_to(output.shape()));
  merge_axes(layouts);

  std::vector<View> merged;
  merged.reserve(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index)
    merged.push_back(inputs[index].with(layouts[index + 1]));
  const PendingMap map(program, type, std::move(merged), output.with(layouts.front()));
  if (tuned_map(emit.target(), emit, map)) return;
  visit_arithmetic(type, [&]<class T>(T) {
    emit.launch([map](Binder& bind) { return portable::Map<T>{map(bind)}; });
  });
}

void copy(Emitter& emit, const View& from, const View& to) {
  if (is_complex(to.dtype)) {
    for (const int index : {0, 1}) copy(emit, from.part(index), to.part(index));
    return;
  }
  if (to.layout.size() == 0 || tuned_copy(emit.target(), emit, from, to)) return;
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
