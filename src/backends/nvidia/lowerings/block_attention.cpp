// Launches `gpu::BlockAttention`.
#include "backends/nvidia/sm90/block_attention.hpp"

#include "backends/gpu/lowerings/staging.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/lowerings/attention.hpp"
#include "backends/nvidia/lowerings/stacks.hpp"
#include "backends/nvidia/products.hpp"

namespace syclone::nvidia {
namespace {

using gpu::Sweep;
using Problem = gpu::BlockAttentionProblem;
using enum Problem::Matrix;

/// The matrices of all sweeps, without their addresses.
class Outline {
 public:
  explicit Outline(const ops::PendingAttention& pending) : pending_(pending) {
    const AttentionProblem& p = pending.outline;
    fits_ = p.scoring.scale > 0 && p.scoring.softcap == 0 && !pending.sinks &&
            std::max(p.depth, p.value_depth) <= 2 * Problem::block;
    for (const auto& [member, view] : pending.inputs)
      fits_ = fits_ && member != &AttentionProblem::mask;
    add(q, pending.inputs[q].second, stack_of(p.q, p.queries, p.depth));
    add(k, pending.inputs[k].second, stack_of(p.k, p.keys, p.depth));
    add(v, pending.inputs[v].second, stack_of(p.v, p.keys, p.value_depth));
  }

  /// For a view that has all batch axes.
  void add(Problem::Matrix matrix, const View& view) {
    add(matrix, view,
        stack_of(ops::describe_matrices(view.layout), view.shape().end()[-2], view.shape().back()));
  }

  [[nodiscard]] bool fits() const { return fits_; }

  template <Sweep Kind>
  void launch(Emitter& emit, const Work& work, const std::optional<View>& summaries = {},
              std::int32_t heads = 1) const {
    visit_head(
        views_[q].dtype, pending_.outline,
        [&]<class T, int Panels>(T, std::integral_constant<int, Panels>) {
          emit.launch(
              [*this, summaries, heads](Binder& bind) {
                return gpu::BlockAttention<T, Panels, Kind>{bound(bind, Kind, summaries, heads)};
              },
              work);
        });
  }

 private:
  void add(Problem::Matrix matrix, const View& view, const std::optional<Stack>& stack) {
    views_.at(matrix) = view;
    stacks_.at(matrix) = stack.value_or(Stack{});
    fits_ = fits_ && stack && view.dtype == views_[q].dtype && gpu::has_rows_of_vectors(view);
  }

  Problem bound(Binder& bind, Sweep kind, const std::optional<View>& summaries,
                std::int32_t heads) const {
    const AttentionProblem& p = pending_.outline;
    Problem problem{
        .problem = pending_(bind),
        .heads = heads,
        .owners = Divisor(p.batches / heads),
        .blocks = Divisor(ceil_div(kind == Sweep::by_key ? p.keys : p.queries, Problem::block))};
    const auto map = [&](std::initializer_list<Problem::Matrix> matrices, bool are_written) {
      for (const Problem::Matrix matrix : matrices) {
        const View& view = views_.at(matrix);
        gpu::TensorMap& own = problem.maps.at(matrix) = stacks_.at(matrix).map;
        own.dtype = view.dtype;
        own.data = are_written ? bind.write(view).data : bind.read(view).data;
        own.box_rows = are_written ? gpu::HopperSchedule::slab_rows : Problem::block;
        problem.stacks.at(matrix) = stacks_.at(matrix).axes;
      }
    };
    using Summary = Problem::BlockSummary;
    map({q, k, v}, false);
    if (kind == Sweep::forward) {
      map({result}, true);
    } else if (kind == Sweep::by_query) {
      map({seed, result}, false);
      map({of_q}, true);
      problem.summaries = bind.write(summaries.value()).as<Summary>();
    } else {
      map({seed}, false);
      map({of_k, of_v}, true);
      problem.summaries = const_cast<Summary*>(bind.read(summaries.value()).as<Summary>());
    }
    return problem;
  }

  ops::PendingAttention pending_;
  std::array<View, matrices> views_;
  std::array<Stack, matrices> stacks_;
  bool fits_;
};

bool attend_in_blocks(Emitter& emit, const ops::PendingAttention& pending) {
  // With more keys, larger tiles pay, and so does skipping the blocks that a bias hides.
  const AttentionProblem& p = pending.outline;
  const int max_keys = pending.inputs.size() > 3 ? 256 : 512;
  if (std::int64_t{p.batches} * ceil_div(p.queries, Problem::block) < emit.target().compute_units ||
      p.keys > max_keys)
    return false;
  Outline outline(pending);
  outline.add(result, pending.output.value());
  if (outline.fits()) outline.launch<Sweep::forward>(emit, pending.work());
  return outline.fits();
}

bool differentiate_in_blocks(Emitter& emit, const ops::PendingAttentionGradient& pending,
                             const View& output, std::int32_t heads) {
  const AttentionProblem& p = pending.forward.outline;
  Outline outline(pending.forward);
  outline.add(seed, pending.seed);
  outline.add(result, output);
  for (std::size_t index = 0; const auto matrix : {of_q, of_k, of_v})
    outline.add(matrix, pending.results.at(index++));
  if (!outline.fits()) return false;
  const View summaries =
      emit.allocate(DType::float32, {p.batches, ceil_div(p.queries, Problem::block),
                                     sizeof(Problem::BlockSummary) / sizeof(float)});
  outline.launch<Sweep::by_query>(emit, pending.forward.work(2, 1), summaries);
  outline.launch<Sweep::by_key>(emit, pending.forward.work(1, 1), summaries, heads);
  return true;
}

[[maybe_unused]] const bool has_block_attention =
    faster_short_attention.add(sm90_kernels, attend_in_blocks) &&
    faster_attention_gradient.add(sm90_kernels, differentiate_in_blocks);

}  // namespace
}  // namespace syclone::nvidia
