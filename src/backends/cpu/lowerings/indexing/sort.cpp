// Sorting and non-maximum suppression on the CPU.
#include "backends/cpu/indexing/sort.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/units.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/suppress.hpp"
#include "ops/reduce/sort.hpp"

namespace syclone::cpu {
namespace {

View allocate_workspace(Emitter& emit, const RowTasks& rows) {
  return emit.allocate(DType::int64, {rows.count, rows.bytes / 8});
}

RowTasks bound(RowTasks rows, Binder& bind, const View& workspace) {
  rows.workspace = bind.write(workspace).as<std::byte>();
  return rows;
}

std::optional<View> launch_sort(Emitter& emit, const View& given, const Shape& shape,
                                const ops::Ordering& ordering) {
  if (given.shape().back() != 1 || given.dtype == DType::uint64) return std::nullopt;
  const View keys = ops::make_dense(emit, given, number_for(given.dtype));
  const std::int64_t length = keys.shape().end()[-2];
  const std::int64_t keep = shape.back();
  const RowTasks rows(keys.layout.size() / length, length,
                      sorting_bytes(Sort::capacity(length, keep), size_of(keys.dtype)),
                      emit.target().compute_units);
  const View workspace = allocate_workspace(emit, rows);
  View result = emit.allocate(DType::int32, shape);
  emit.launch(
      [=](Binder& bind) {
        return Sort{bind.read(keys),     bind.write(result).as<std::int32_t>(),
                    to_int32(length),    to_int32(keep),
                    ordering.descending, bound(rows, bind, workspace)};
      },
      {.bytes = static_cast<double>(byte_count(keys.dtype, keys.shape()) +
                                    byte_count(DType::int32, shape))});
  return result;
}

bool launch_suppress(Emitter& emit, const ops::PendingSuppress& pending) {
  const std::int64_t boxes = pending.scores.shape().back();
  const RowTasks rows(pending.scores.layout.size() / boxes, boxes, Suppress::task_bytes(boxes),
                      emit.target().compute_units);
  const View workspace = allocate_workspace(emit, rows);
  emit.launch([=](Binder& bind) { return Suppress{pending(bind), bound(rows, bind, workspace)}; });
  return true;
}

[[maybe_unused]] const bool has_sorting =
    ops::tuned_sort.add(kernels, launch_sort) && ops::tuned_suppress.add(kernels, launch_suppress);

}  // namespace
}  // namespace syclone::cpu
