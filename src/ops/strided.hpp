// Products of matrices in any layout, which may update a part of another matrix.
#pragma once

#include <optional>

#include "graph/lowering.hpp"
#include "kernels/strided.hpp"
#include "ops/product.hpp"

namespace syclone::ops {

/// The matrices in a view's last two axes, ready to be bound.
class PendingMatrices {
 public:
  explicit PendingMatrices(const ir::View& view)
      : view_(view), at_(view.layout.axes(0, view.layout.rank() - 2)) {}

  template <class T>
  StridedBatch<const T> read(ir::Binder& bind) const {
    return at(bind.read(view_).as<T>());
  }
  template <class T>
  StridedBatch<T> write(ir::Binder& bind) const {
    return at(bind.write(view_).as<T>());
  }

 private:
  template <class T>
  StridedBatch<T> at(T* data) const {
    return {{data, view_.layout.strides.end()[-2], view_.layout.strides.back()}, at_};
  }

  ir::View view_;
  Indexer at_;
};

inline std::int64_t count_matrices(const ir::View& view) {
  return view.layout.axes(0, view.layout.rank() - 2).size();
}

/// The same matrices for each of those of `shape`.
ir::View for_all_batches(const ir::View& view, Extents shape);

/// Room for a product's result, in the layout that is fastest to compute.
ir::View allocate_product(ir::Emitter& emit, DType dtype, const Extents& shape);

/// See `StridedProblem`.
struct StridedOptions {
  double scale = 1;
  bool accumulates = false;
  bool is_lower = false;
};

/// All three are float32 or float64, and have the same batch axes. Either the rows or the columns
/// of `c` are contiguous.
void launch_strided(ir::Emitter& emit, const ir::View& a, const ir::View& b, const ir::View& c,
                    const StridedOptions& options);

/// Writes zeros above the diagonals of dense square matrices or, if it `mirrors`, what lies below.
void fill_upper(ir::Emitter& emit, const ir::View& matrices, bool mirrors);

/// Computes a matrix product that way, if that is best: in float64, and where a changing matrix
/// meets a few vectors, so that packing it would cost more than the product.
std::optional<ir::View> multiply_strided(ir::Lowering& lowering, const Tail& tail);

}  // namespace syclone::ops
