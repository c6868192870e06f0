// Copies and transposes on the CPU.
#include "backends/cpu/basic/copy.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/kernel_set.hpp"
#include "ops/elementwise/tuned.hpp"

namespace syclone::cpu {
namespace {

/// Where each run along the innermost axis begins.
Layout run_starts(const Layout& layout) { return layout.axes(0, layout.rank() - 1); }

/// Both views are contiguous along their innermost axis.
bool copy_runs(Emitter& emit, const View& from, const View& to) {
  const std::int64_t bytes = from.shape().back() * size_of(to.dtype);
  if (bytes < Copy::min_run_bytes) return false;
  const CopyProblem outline{.input_at = Indexer(run_starts(from.layout)),
                            .output_at = Indexer(run_starts(to.layout)),
                            .runs = to_int32(run_starts(from.layout).size()),
                            .run_bytes = bytes};
  emit.launch([=, threads = emit.target().compute_units](Binder& bind) {
    CopyProblem problem = outline;
    problem.input = bind.read(from);
    problem.output = bind.write(to);
    return Copy(problem, threads);
  });
  return true;
}

/// Only `to` is contiguous along its innermost axis. `from` may be so along another.
bool copy_transposing(Emitter& emit, const View& from, const View& to) {
  const auto& strides = from.layout.strides;
  const std::int64_t last = from.layout.rank() - 1;
  const std::int64_t across = std::ranges::find(strides, 1) - strides.begin();
  // A short axis is left to the element-wise kernel, but for the colours of an image.
  const auto is_long = [&](std::int64_t axis) { return from.shape()[axis] >= 3; };
  if (across > last || strides.back() == 0 || !is_long(across) || !is_long(last)) return false;
  Axes order = all_axes(last + 1);
  std::rotate(order.begin() + across, order.begin() + across + 1, order.end() - 1);
  const Layout input = from.layout.transposed(order);
  const Layout output = to.layout.transposed(order);
  const TransposeProblem outline{.input_at = Indexer(input.axes(0, last - 1)),
                                 .output_at = Indexer(output.axes(0, last - 1)),
                                 .input_stride = to_int32(input.strides[last]),
                                 .output_stride = to_int32(output.strides[last - 1]),
                                 .batches = to_int32(input.axes(0, last - 1).size()),
                                 .rows = to_int32(input.shape[last - 1]),
                                 .columns = to_int32(input.shape[last])};
  emit.launch([=, threads = emit.target().compute_units](Binder& bind) {
    TransposeProblem problem = outline;
    problem.input = bind.read(from);
    problem.output = bind.write(to);
    return Transpose(problem, threads);
  });
  return true;
}

bool launch_copy(Emitter& emit, const View& from, const View& to) {
  if (from.dtype != to.dtype) return false;
  std::array layouts{from.layout.broadcast_to(to.shape()), to.layout};
  merge_axes(layouts);
  const auto& [input, output] = layouts;
  if (output.strides.back() != 1) return false;
  return input.strides.back() == 1 ? copy_runs(emit, from.with(input), to.with(output))
                                   : copy_transposing(emit, from.with(input), to.with(output));
}

[[maybe_unused]] const bool has_copies = ops::tuned_copy.add(kernels, launch_copy);

}  // namespace
}  // namespace syclone::cpu
