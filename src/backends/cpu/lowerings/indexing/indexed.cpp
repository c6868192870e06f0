// Gathers and scatters on the CPU.
#include "backends/cpu/indexing/indexed.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/units.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/indexed.hpp"

namespace syclone::cpu {
namespace {

bool reads_indices_of(DType type) { return type == DType::int32 || type == DType::int64; }

/// Lacks only the addresses.
IndexedProblem outline_of(const ops::PendingIndexed& pending) {
  const auto& [run, data, tuples] = pending.runs;
  const std::int64_t last = data.rank() - 1;
  return {.data_of_line = Indexer(data.axes(0, last)),
          .tuple_of_line = Indexer(tuples.axes(0, last)),
          .data_stride = to_int32(data.strides[last]),
          .tuple_stride = to_int32(tuples.strides[last]),
          .lines = to_int32(data.axes(0, last).size()),
          .length = to_int32(data.shape[last]),
          .run = to_int32(run)};
}

bool launch_gather(Emitter& emit, const ops::PendingIndexed& gather) {
  if (!reads_indices_of(gather.indices.dtype)) return false;
  emit.launch(
      [=, outline = outline_of(gather), threads = emit.target().compute_units](Binder& bind) {
        IndexedProblem problem = outline;
        problem.from = bind.read(gather.data);
        problem.to = bind.write(gather.picked);
        problem.lookup = ops::bound(gather.lookup, bind, gather.indices);
        return Gather(problem, threads);
      },
      gather.work());
  return true;
}

bool launch_scatter(Emitter& emit, const ops::PendingIndexed& scatter, Fn fn, const View& initial) {
  const View& data = scatter.data;
  if (!reads_indices_of(scatter.indices.dtype) || (fn != Fn::identity && !is_number(data.dtype)))
    return false;
  ops::copy(emit, initial, data);
  const View updates = ops::make_dense(emit, scatter.picked, data.dtype);

  // Where the outermost axis has larger steps than any index, its updates cannot meet.
  const Layout& layout = scatter.runs.data;
  const bool has_groups = layout.rank() > 1 && scatter.looked_up_span() <= layout.strides.front();
  const std::int32_t groups = has_groups ? to_int32(layout.shape.front()) : 1;
  const std::int32_t group_size =
      to_int32(has_groups ? layout.strides.front() : data.layout.size());
  // Each part reads all of a group's indices, which pays only for long runs.
  constexpr std::int64_t long_run = 16;
  const int threads = emit.target().compute_units;
  const std::int32_t parts = scatter.runs.length < long_run ? 1 : ceil_div(threads, groups);
  emit.launch([=, outline = outline_of(scatter)](Binder& bind) {
    IndexedProblem problem = outline;
    problem.from = bind.read(updates);
    problem.to = bind.write(data);
    problem.lookup = ops::bound(scatter.lookup, bind, scatter.indices);
    return Scatter(problem, fn, groups, group_size, parts, threads);
  });
  return true;
}

[[maybe_unused]] const bool has_indexing = ops::tuned_gather.add(kernels, launch_gather) &&
                                           ops::tuned_scatter.add(kernels, launch_scatter);

}  // namespace
}  // namespace syclone::cpu
