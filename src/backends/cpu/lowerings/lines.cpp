// Scans, searches, and the reductions of other types than floats, on the CPU.
#include "backends/cpu/basic/lines.hpp"

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/units.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/compact.hpp"
#include "ops/reduce/extreme.hpp"
#include "ops/reduce/reducer.hpp"
#include "ops/reduce/scan.hpp"

namespace syclone::cpu {
namespace {

/// Runs `Kernel`, whose input and output have one type, in a type that holds those of both views.
template <class Kernel, class Problem>
bool launch_in_numbers(Emitter& emit, const Problem& outline, const View& given,
                       const View& result) {
  if (given.dtype == DType::uint64) return false;
  const View x = ops::make_dense(emit, given, number_for(given.dtype));
  const View y = result.dtype == x.dtype ? result : emit.allocate(x.dtype, result.shape());
  emit.launch([=, threads = emit.target().compute_units](Binder& bind) {
    Problem problem = outline;
    problem.input = bind.read(x);
    problem.output = bind.write(y);
    return Kernel(problem, threads);
  });
  if (y != result) ops::copy(emit, y, result);
  return true;
}

bool launch_fold(Emitter& emit, const ReduceProblem& outline, DType type, const View& x,
                 const View& result) {
  if (ops::computes_in_float(type)) return false;
  // The kernel adds in one chain, which a long sum of floats cannot afford.
  const bool rounds = is_float(x.dtype) && outline.fn == Fn::add && outline.length > 1024;
  return !outline.mean && !rounds && launch_in_numbers<Fold>(emit, outline, x, result);
}

bool supports_extreme_position(const ops::ExtremePosition& /*op*/, const Fit& fit) {
  return fit.operands[0].dtype != DType::uint64;
}

View lower_extreme_position(const ops::ExtremePosition& op, Lowering& lowering) {
  const View x = ops::dense_input(lowering, 0, number_for(lowering.operands()[0].dtype));
  const Lines lines = Lines::along(x.shape(), op.axis);
  View result = lowering.allocate_result();
  lowering.emitter().launch([=, threads = lowering.emitter().target().compute_units](Binder& bind) {
    return FindExtreme({.fn = op.fn,
                        .input = bind.read(x),
                        .output = bind.write(result),
                        .outer = lines.outer,
                        .length = lines.length,
                        .inner = lines.inner},
                       op.last, threads);
  });
  return result;
}

template <class Kernel, class Problem>
std::optional<Launch> by_blocks(const Target& target, const Problem& problem) {
  return Launch(Kernel{{problem, {problem.count, portable::mask_block / 4, target.compute_units}}});
}

[[maybe_unused]] const bool has_lines =
    ops::tuned_scan.add(kernels, launch_in_numbers<Scan, ScanProblem>) &&
    ops::tuned_fold.add(kernels, launch_fold) &&
    add_lowering(kernels, lower_extreme_position, supports_extreme_position) &&
    ops::tuned_count_true.add(kernels, by_blocks<CountTrue, portable::CountTrue>) &&
    ops::tuned_locate_true.add(kernels, by_blocks<LocateTrue, portable::LocateTrue>);

}  // namespace
}  // namespace syclone::cpu
