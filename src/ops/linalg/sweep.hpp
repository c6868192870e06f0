// Dense factorisations sweep along the diagonal in place, and leave nearly all their work to
// products.
#pragma once

#include <algorithm>

#include "ops/build.hpp"
#include "ops/linalg/strided.hpp"

namespace syclone::ops {

struct Span {
  std::int64_t first;
  std::int64_t end;

  [[nodiscard]] std::int64_t size() const { return end - first; }
};

inline View block_of(const View& matrices, Span rows, Span columns) {
  const std::int64_t last = matrices.layout.rank() - 1;
  return matrices.with(matrices.layout.sliced(last - 1, rows.first, rows.size())
                           .sliced(last, columns.first, columns.size()));
}

inline constexpr std::int64_t usual_panel = 16;

/// Calls `finish(done)` for each span of `panel` in turn, and `update(done, later)` to take a
/// finished span out of those that follow. Spans nest, so that most updates are deep.
template <class Finish, class Update>
void sweep(Span whole, std::int64_t panel, const Finish& finish, const Update& update,
           std::int64_t panels = 16) {
  for (std::int64_t first = whole.first; first < whole.end; first += panels * panel) {
    const Span done{first, std::min(first + panels * panel, whole.end)};
    if (panels == 1) {
      finish(done);
    } else {
      sweep(done, panel, finish, update, panels / 4);
    }
    if (done.end < whole.end) update(done, Span{done.end, whole.end});
  }
}

inline void require_square(const ir::Type& a) {
  require(is_float(a.dtype) && a.rank() >= 2 && !differ(a.shape.back(), a.shape.end()[-2]),
          "expected square matrices of floats, but got ", a.dtype, a.shape);
}

inline Value triangle_of(Value x, bool lower, bool has_diagonal = true) {
  const double offset = has_diagonal ? 0 : lower ? -1 : 1;
  return invoke("Trilu", {x, x.graph().scalar(offset, DType::int64)},
                {{"upper", std::int64_t{!lower}}});
}

}  // namespace syclone::ops
