// Reductions and dot products on the CPU.
#include <algorithm>

#include "backends/cpu/kernel_set.hpp"
#include "backends/cpu/kernels.hpp"
#include "backends/cpu/sparse/accessor.hpp"
#include "device/lowerings.hpp"
#include "ops/nn/batch_norm.hpp"
#include "ops/reduce/dots.hpp"
#include "ops/reduce/reducer.hpp"

namespace syclone::cpu {
namespace {

class CpuReducer final : public ops::Reducer {
 public:
  [[nodiscard]] std::optional<DType> input_type() const override { return DType::float32; }

  /// A long reduction is cut so that every thread gets a part.
  [[nodiscard]] std::int32_t count_parts(const Target& target,
                                         const ReduceProblem& p) const override {
    constexpr std::int64_t min_part_elements = 1 << 13;
    const std::int64_t items = std::int64_t{p.outer} * ceil_div(p.inner, Reduce::strip);
    // Narrow strips of long rows are also slow to read, and short parts keep them in the cache.
    const std::int64_t size = std::int64_t{p.length} * p.inner;
    const std::int64_t wanted =
        std::max<std::int64_t>(4 * target.compute_units / items, p.inner > 1 ? size >> 16 : 1);
    auto parts = std::min<std::int64_t>({wanted, size / min_part_elements, p.length / 64});
    while (parts > 1 && p.length % parts != 0) --parts;
    return static_cast<std::int32_t>(std::max<std::int64_t>(parts, 1));
  }

  [[nodiscard]] std::optional<Launch> reduce(const Target& target,
                                             const ReduceProblem& p) const override {
    return Launch(Reduce(p, target.compute_units));
  }

  /// What they save is writing the products to memory.
  [[nodiscard]] bool gains_from_partial_sums(const PartialSumProblem& p) const override {
    constexpr std::int32_t min_columns = 4;
    return p.kind == PartialSumProblem::Kind::products && p.length > 1 && p.inner >= min_columns;
  }

  [[nodiscard]] std::int32_t part_rows(const Target& target,
                                       const PartialSumProblem& p) const override {
    const std::int64_t rows = std::int64_t{p.outer} * p.length;
    const std::int64_t tasks = std::int64_t{4} * target.compute_units;
    return to_int32(std::clamp<std::int64_t>(ceil_div(rows, tasks), 16, max_chain));
  }

  [[nodiscard]] Launch partial_sums(const Target& target,
                                    const PartialSumProblem& p) const override {
    return Launch(PartialSums(p, target.compute_units));
  }
};

const ops::Reducer* get_reducer() {
  static constexpr CpuReducer reducer;
  return &reducer;
}

template <class Op>
bool supports_channel_sums(const Op& /*op*/, const Fit& fit) {
  return fit.dtype == DType::float32;
}

template <class Arithmetic, class Storage>
std::optional<Launch> dots_kernel(const Target& target, const DotsProblem<Arithmetic, Storage>& p) {
  using Kernel = Dots<Arithmetic, Storage>;
  const std::int64_t items = ceil_div(p.rows, Kernel::item_rows) * p.parts;
  return Launch(Kernel{{p, {items, p.length / p.parts, target.compute_units}}});
}

[[maybe_unused]] const bool has_reductions =
    ops::tuned_reducer.add(kernels, get_reducer) &&
    add_lowering(kernels, ops::lower_moments, supports_channel_sums<ops::Moments>) &&
    add_lowering(kernels, ops::lower_weighted_sums, supports_channel_sums<ops::WeightedSums>) &&
    ops::tuned_dots<float, float>.add(kernels, dots_kernel) &&
    ops::tuned_dots<double, float>.add(kernels, dots_kernel) &&
    ops::tuned_dots<double, double>.add(kernels, dots_kernel);

}  // namespace
}  // namespace syclone::cpu
