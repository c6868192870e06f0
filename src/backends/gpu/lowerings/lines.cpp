// Scans, and searches for extremes, on a GPU.
#include "backends/gpu/lowerings/lines.hpp"

#include <algorithm>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/kernels.hpp"
#include "backends/gpu/lowerings/number.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/extreme.hpp"
#include "ops/reduce/scan.hpp"

namespace syclone::gpu {
namespace {

int choose_team_bits(const Target& target, const Lines& lines) {
  const int for_one_round = ceil_log2(ceil_div(lines.length, LineSchedule::batch));
  if (lines.inner == 1) return std::min(for_one_round, LineSchedule::group_bits);
  // A work-group reads whole cache lines across, unless there are too few of those to go round.
  const std::int64_t count = std::int64_t{lines.outer} * lines.inner;
  const int line_bits = count >= std::int64_t{32} * target.compute_units ? 5 : 3;
  return std::min(for_one_round, LineSchedule::group_bits - std::min(line_bits, ceil_log2(count)));
}

bool launch_scan(Emitter& emit, const ScanProblem& p, const View& x, const View& result) {
  // The product of a part may overflow, and doubles have no wider type.
  if (p.fn == Fn::mul && x.dtype == DType::float64) return false;
  const auto launch = [&]<class T>(T) {
    launch_along_lines(emit, {p.outer, p.length, p.inner}, x, result,
                       [p](Binder&) { return job::Scan<T>{p.fn, p.exclusive}; });
  };
  p.fn == Fn::mul&& is_float(x.dtype) ? launch(job::WideRange{}) : visit_number(x.dtype, launch);
  return true;
}

bool supports_extreme_position(const ops::ExtremePosition& /*op*/, const Fit& fit) {
  return fit.operands[0].dtype != DType::uint64;
}

View lower_extreme_position(const ops::ExtremePosition& op, Lowering& lowering) {
  const View x = ops::dense_input(lowering, 0);
  View result = lowering.allocate_result();
  visit_number(x.dtype, [&]<class T>(T) {
    launch_along_lines(lowering.emitter(), Lines::along(x.shape(), op.axis), x, result,
                       [job = job::FindExtreme<T>{op.fn, op.last}](Binder&) { return job; });
  });
  return result;
}

[[maybe_unused]] const bool has_lines =
    ops::tuned_scan.add(kernels, launch_scan) &&
    add_lowering(kernels, lower_extreme_position, supports_extreme_position);

}  // namespace

LineSchedule schedule_lines(const Target& target, const Lines& lines) {
  // A second launch costs as much as so many rounds.
  constexpr std::int64_t few_rounds = 4;
  // The rounding error grows with the number of terms that a work-item adds in a row.
  constexpr std::int64_t max_rounds = 256;
  LineSchedule schedule{.lines = lines.outer * lines.inner,
                        .length = lines.length,
                        .inner = Divisor(lines.inner),
                        .team_bits = choose_team_bits(target, lines)};
  const std::int64_t round_length = LineSchedule::batch << schedule.team_bits;
  const auto rounds = ceil_div<std::int64_t>(lines.length, round_length);
  const auto wanted = ceil_div(std::int64_t{4} * target.compute_units, schedule.line_groups());
  const std::int64_t part_rounds =
      rounds <= few_rounds ? rounds : std::min(ceil_div(rounds, wanted), max_rounds);
  schedule.part_length = to_int32(std::min<std::int64_t>(part_rounds * round_length, lines.length));
  schedule.parts = ceil_div(lines.length, schedule.part_length);
  return schedule;
}

bool suits_row_teams(const Target& target, const Lines& lines) {
  constexpr std::int32_t short_row = 32;
  constexpr std::int32_t few_rows = 256;
  if (lines.inner != 1) return false;
  if (lines.length <= short_row) return lines.outer <= few_rows;
  return lines.length <= 2 * RowSchedule::long_row || lines.outer >= 4 * target.compute_units;
}

}  // namespace syclone::gpu
