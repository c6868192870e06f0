// Reductions and dot products on a GPU.
#include <algorithm>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/lines.hpp"
#include "backends/gpu/lowerings/number.hpp"
#include "backends/gpu/portable/add_parts.hpp"
#include "backends/gpu/sparse.hpp"
#include "backends/gpu/training.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/nn/batch_norm.hpp"
#include "ops/reduce/dots.hpp"
#include "ops/reduce/reducer.hpp"

namespace syclone::gpu {
namespace {

/// A work-item of `ReduceColumns` adds its terms one after the other, so the rounding error grows
/// with their number.
bool suits_column_kernel(const ReduceProblem& p) {
  constexpr std::int32_t max_terms = 1024;
  return p.inner % quad == 0 && ReduceColumns::slices <= p.length &&
         p.length <= max_terms * ReduceColumns::slices;
}

/// Takes what `GpuReducer` would leave to the portable kernel, or give to too few work-groups.
bool launch_fold(Emitter& emit, const ReduceProblem& p, DType type, const View& x,
                 const View& result) {
  constexpr std::int32_t short_column = 512;
  if (ops::computes_in_float(type) && is_float(x.dtype) && p.fn == Fn::add && !p.mean &&
      p.outer == 1 && p.inner % quad == 0 && p.length <= ReduceColumns::slices && x.is_aligned() &&
      result.is_aligned()) {
    emit.launch([=](Binder& bind) {
      return portable::AddParts{bind.read(x), bind.write(result), p.length,
                                static_cast<std::uint32_t>(p.inner / quad)};
    });
    return true;
  }
  const Lines lines{p.outer, p.length, p.inner};
  const bool suits_columns =
      suits_column_kernel(p) &&
      (p.length <= short_column || ReduceColumns{p}.grid().groups >= emit.target().compute_units);
  if (type == DType::uint64 ||
      (ops::computes_in_float(type) && (suits_columns || suits_row_teams(emit.target(), lines))))
    return false;
  visit_number(type, [&]<class T>(T) {
    launch_along_lines(emit, lines, x, result, [p](Binder&) { return job::Fold<T>{p.fn, p.mean}; });
  });
  return true;
}

class GpuReducer final : public ops::Reducer {
 public:
  [[nodiscard]] std::optional<Launch> reduce(const Target& target,
                                             const ReduceProblem& p) const override {
    if (p.inner == 1) return Launch(ReduceRows{p});
    // On a CPU, barriers cost more than many short columns do.
    const bool are_many = !target.local_memory_is_fast && p.inner > 8 * p.length;
    if (suits_column_kernel(p) && !are_many) return Launch(ReduceColumns{p});
    return std::nullopt;
  }

  [[nodiscard]] bool gains_from_partial_sums(const PartialSumProblem& p) const override {
    constexpr std::int32_t long_column = 512;
    const bool has_factors = p.kind == PartialSumProblem::Kind::products;
    return p.length > (has_factors ? 1 : long_column) && p.inner >= quad && p.inner % quad == 0;
  }

  [[nodiscard]] std::int32_t part_rows(const Target& target,
                                       const PartialSumProblem& p) const override {
    const std::int64_t rows = std::int64_t{p.outer} * p.length;
    const std::int64_t groups = std::int64_t{4} * target.compute_units;
    const std::int64_t slices = PartialSums::group_size / PartialSums::strip_quads(p.inner);
    const std::int64_t rows_at_once = slices * PartialSums::in_flight;
    const std::int64_t share = ceil_div(rows * PartialSums{p}.strips(), groups);
    return to_int32(std::min(round_up(share, rows_at_once), max_chain * slices));
  }

  [[nodiscard]] Launch partial_sums(const Target& /*target*/,
                                    const PartialSumProblem& p) const override {
    return Launch(PartialSums{p});
  }
};

const ops::Reducer* get_reducer() {
  static constexpr GpuReducer reducer;
  return &reducer;
}

template <class Op>
bool supports_channel_sums(const Op& /*op*/, const Fit& fit) {
  const ir::Dim& channels = fit.operands[0].shape.back();
  return fit.dtype == DType::float32 && channels.is_constant() && channels.value() % quad == 0;
}

template <class Arithmetic, class Storage>
std::optional<Launch> dots_kernel(const Target& /*target*/,
                                  const DotsProblem<Arithmetic, Storage>& p) {
  return Launch(Dots<Arithmetic, Storage>{p});
}

[[maybe_unused]] const bool has_reductions =
    ops::tuned_reducer.add(kernels, get_reducer) && ops::tuned_fold.add(kernels, launch_fold) &&
    add_lowering(kernels, ops::lower_moments, supports_channel_sums<ops::Moments>) &&
    add_lowering(kernels, ops::lower_weighted_sums, supports_channel_sums<ops::WeightedSums>) &&
    ops::tuned_dots<float, float>.add(kernels, dots_kernel) &&
    ops::tuned_dots<double, float>.add(kernels, dots_kernel) &&
    ops::tuned_dots<double, double>.add(kernels, dots_kernel);

}  // namespace
}  // namespace syclone::gpu
