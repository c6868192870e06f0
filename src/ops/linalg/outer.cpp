#include "ops/linalg/outer.hpp"

#include <utility>

#include "ops/elementwise/map.hpp"
#include "ops/linalg/portable/outer.hpp"
#include "ops/reduce/reduction.hpp"

namespace syclone::ops {
namespace {

View launch_portable_outer(Emitter& emit, const OuterFactors& factors, DType type, DType storage) {
  constexpr std::int32_t split_rows = 1 << 14;  // Longer sums in one run would lose digits.
  const PendingOuter outer{factors, with_contiguous_rows(emit, factors.a, factors.a.dtype),
                           with_contiguous_rows(emit, factors.b, factors.b.dtype)};
  View sums;
  visit_wide(type, [&]<class T>(T) {
    sums = outer.launch(emit, split_rows, storage,
                        [](const OuterProblem& p) { return portable::Outer<T>{p}; });
  });
  return sums;
}

}  // namespace

constinit decltype(tuned_outer) tuned_outer;

PendingOuter::PendingOuter(const OuterFactors& factors, View a, View b)
    : a_(std::move(a)), b_(std::move(b)) {
  const std::int64_t batch_axes = factors.a.layout.rank() - 2;
  outline_ = {.batches = to_int32(a_.layout.axes(0, batch_axes).size()),
              .rows = to_int32(a_.shape()[batch_axes]),
              .m = to_int32(factors.a.shape().back()),
              .n = to_int32(b_.shape().back()),
              .a_row_stride = to_int32(a_.layout.strides[batch_axes]),
              .b_row_stride = to_int32(b_.layout.strides[batch_axes]),
              .a_batch = Indexer(a_.layout.axes(0, batch_axes)),
              .b_batch = Indexer(b_.layout.axes(0, batch_axes)),
              .windowed = factors.window.has_value(),
              .window = factors.window.value_or(Window{}),
              .scale = factors.scale};
}

View with_contiguous_rows(Emitter& emit, const View& view, DType dtype) {
  return view.dtype == dtype && view.layout.strides.back() == 1 ? view
                                                                : make_dense(emit, view, dtype);
}

View launch_outer(Emitter& emit, const OuterFactors& factors, DType type, DType factor_type,
                  DType storage) {
  const std::int64_t taps = factors.window ? factors.window->taps() : 1;
  Extents shape = factors.a.layout.axes(0, factors.a.layout.rank() - 2).shape;
  shape.insert(shape.end(), {factors.a.shape().back(), taps, factors.b.shape().back()});
  if (factors.a.layout.size() == 0 || factors.b.layout.size() == 0) {
    const View nothing = zero(emit, storage);
    return nothing.with(nothing.layout.broadcast_to(shape));
  }

  const auto tuned = computes_in_float(type)
                         ? tuned_outer(emit.target(), emit, factors, factor_type, storage)
                         : std::nullopt;
  View sums = tuned ? *tuned : launch_portable_outer(emit, factors, type, storage);
  Extents padded = shape;
  padded.back() = sums.shape().back() / taps;
  if (sums.shape().front() > 1) sums = launch_reduction(emit, {}, sums, {0}, sums.dtype, storage);
  return sums.with({shape, dense_strides(padded)});
}

}  // namespace syclone::ops
