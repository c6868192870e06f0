// Launching sums of outer products.
#pragma once

#include <optional>

#include "device/hook.hpp"
#include "device/lowering.hpp"
#include "ops/kernels/outer.hpp"

namespace syclone::ops {

struct OuterFactors {
  View a;  ///< [batch..., row, m]
  View b;  ///< [batch..., pixel, n], with the same batch shape.
  std::optional<Window> window{};
  float scale = 1;
};

/// Gives `OuterProblem`'s result as [batch..., m, tap, n], in `storage`. `type` is the graph's.
View launch_outer(Emitter& emit, const OuterFactors& factors, DType type, DType factor_type,
                  DType storage);

/// An `OuterProblem`, ready to be bound.
class PendingOuter {
 public:
  /// `a` and `b` are the factors as a kernel reads them. Their rows may have grown by zeros.
  PendingOuter(const OuterFactors& factors, View a, View b);

  /// It lacks the addresses and `split_rows`.
  [[nodiscard]] const OuterProblem& outline() const { return outline_; }

  /// Launches the kernel that `make(const OuterProblem&)` returns, and gives its sums as
  /// [split, batch, m, column]. They are in `storage` unless splits remain to be added up.
  template <class Make>
  View launch(Emitter& emit, std::int32_t split_rows, DType storage, const Make& make) const {
    OuterProblem p = outline_;
    p.split_rows = split_rows;
    View sums = emit.allocate(p.splits() > 1 && is_half(storage) ? DType::float32 : storage,
                              {p.splits(), p.batches, p.m, p.columns()});
    emit.launch(
        [p, a = a_, b = b_, sums, make](Binder& bind) {
          OuterProblem problem = p;
          problem.a = bind.read(a);
          problem.b = bind.read(b);
          problem.c = bind.write(sums);
          return make(problem);
        },
        {2.0 * p.batches * p.rows * p.m * p.columns()});
    return sums;
  }

 private:
  View a_;
  View b_;
  OuterProblem outline_;
};

/// `view` itself if it is of type `dtype` and has contiguous rows, and else a copy that does.
View with_contiguous_rows(Emitter& emit, const View& view, DType dtype);

/// Gives what `PendingOuter::launch` does. It is asked for sums in float that are not empty.
extern Hook<std::optional<View>(Emitter&, const OuterFactors&, DType factor_type, DType storage)>
    tuned_outer;

}  // namespace syclone::ops
