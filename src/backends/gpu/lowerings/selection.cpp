// Scatters that need no sort, and compaction, on a GPU.
#include "backends/gpu/primitives/selection.hpp"

#include <numeric>

#include "backends/gpu/kernel_set.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/movement/indexed.hpp"
#include "ops/reduce/compact.hpp"

namespace syclone::gpu {
namespace {

void store_last_terms(Emitter& emit, const ops::PendingIndexed& scatter, const View& initial) {
  const View result = scatter.data;
  const auto& [run, data, tuples] = scatter.runs;
  const View table = ops::make_dense(emit, initial, result.dtype);
  const View terms = ops::make_dense(emit, scatter.picked, result.dtype);
  const View winners = emit.allocate(DType::int32, {result.layout.size() / run});
  const Tensor nobody = Tensor::empty(DType::int32, {});
  Sink{nobody.data(), DType::int32}.store(0, -1);
  ops::copy(emit, emit.constant(nobody), winners);

  const ClaimRows outline{.data_at = Indexer(data),
                          .tuple_at = Indexer(tuples),
                          .columns = Divisor(run),
                          .terms = static_cast<std::uint32_t>(data.size())};
  emit.launch([=](Binder& bind) {
    ClaimRows kernel = outline;
    kernel.lookup = ops::bound(scatter.lookup, bind, scatter.indices);
    kernel.winners = bind.write(winners).as<std::int32_t>();
    return kernel;
  });
  const std::int64_t run_bytes = run * size_of(result.dtype);
  const auto width = static_cast<int>(std::gcd(run_bytes, vector_bytes));
  emit.launch([=](Binder& bind) {
    return TakeWinners{bind.read(table).data,
                       bind.read(terms).data,
                       bind.read(winners).as<std::int32_t>(),
                       bind.write(result).data,
                       width,
                       Divisor(run_bytes / width),
                       static_cast<std::uint32_t>(winners.layout.size() * run_bytes / width)};
  });
}

template <class T>
void fold_atomically(Emitter& emit, const ops::PendingIndexed& scatter, Fn fn,
                     const View& initial) {
  const View updates = ops::make_dense(emit, scatter.picked, scatter.data.dtype);
  ops::copy(emit, initial, scatter.data);
  const FoldAtomically<T> outline{.fn = fn,
                                  .data_at = Indexer(scatter.layouts[0]),
                                  .tuple_at = Indexer(scatter.layouts[1]),
                                  .size = static_cast<std::uint32_t>(updates.layout.size())};
  emit.launch([=](Binder& bind) {
    FoldAtomically<T> kernel = outline;
    kernel.lookup = ops::bound(scatter.lookup, bind, scatter.indices);
    kernel.updates = bind.read(updates).as<T>();
    kernel.data = bind.write(scatter.data).as<T>();
    return kernel;
  });
}

/// How many updates may go to one element.
std::int64_t count_rivals(const ops::PendingIndexed& scatter) {
  const Layout& data = scatter.layouts[0];
  std::int64_t rivals = 1;
  for (std::int64_t axis = 0; axis < data.rank(); ++axis)
    rivals *= data.strides[axis] == 0 ? data.shape[axis] : 1;
  return rivals;
}

bool launch_scatter(Emitter& emit, const ops::PendingIndexed& scatter, Fn fn, const View& initial) {
  // The portable kernel takes so many in turn, and needs fewer launches.
  constexpr std::int64_t few_rivals = 8;
  const DType type = scatter.data.dtype;
  const bool chooses = fn == Fn::maximum || fn == Fn::minimum;
  if (count_rivals(scatter) <= few_rivals) return false;
  if (fn == Fn::identity && scatter.runs_are_rows()) {
    store_last_terms(emit, scatter, initial);
  } else if (type == DType::float32 && chooses) {
    fold_atomically<float>(emit, scatter, fn, initial);
  } else if (type == DType::int32 && (chooses || fn == Fn::add)) {
    fold_atomically<std::int32_t>(emit, scatter, fn, initial);
  } else if (type == DType::int64 && (chooses || fn == Fn::add)) {
    fold_atomically<std::int64_t>(emit, scatter, fn, initial);
  } else {
    return false;
  }
  return true;
}

template <class Kernel, class Problem>
std::optional<Launch> launch_as(const Target& /*target*/, const Problem& problem) {
  return Launch(Kernel{problem});
}

[[maybe_unused]] const bool has_selection =
    ops::tuned_scatter.add(kernels, launch_scatter) &&
    ops::tuned_count_true.add(kernels, launch_as<CountTrue, portable::CountTrue>) &&
    ops::tuned_locate_true.add(kernels, launch_as<LocateTrue, portable::LocateTrue>);

}  // namespace
}  // namespace syclone::gpu
