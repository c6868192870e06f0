// Launching the kernels that work along lines.
#pragma once

#include <optional>

#include "backends/gpu/primitives/lines.hpp"
#include "device/lowering.hpp"

namespace syclone::gpu {

LineSchedule schedule_lines(const Target& target, const Lines& lines);

/// Whether the kernels of kernels/rows.cpp, which give a row a sub-group or a work-group, would
/// keep most of the device busy.
bool suits_row_teams(const Target& target, const Lines& lines);

/// Both views are dense. `make_job(Binder&)` gives the job.
template <class MakeJob>
void launch_along_lines(Emitter& emit, const Lines& lines, const View& x, const View& result,
                        const MakeJob& make_job) {
  using Kernel = AlongLines<std::invoke_result_t<MakeJob, Binder&>>;
  const LineSchedule schedule = schedule_lines(emit.target(), lines);
  std::optional<View> summaries;
  if (schedule.parts > 1) {
    summaries =
        emit.allocate(DType::int64, {schedule.lines, schedule.parts, Kernel::summary_bytes / 8});
    emit.launch([=](Binder& bind) {
      return Kernel{make_job(bind), schedule, bind.read(x), {}, bind.write(*summaries).data};
    });
  }
  emit.launch([=](Binder& bind) {
    return Kernel{make_job(bind), schedule, bind.read(x), bind.write(result),
                  summaries ? const_cast<void*>(bind.read(*summaries).data) : nullptr};
  });
}

}  // namespace syclone::gpu
