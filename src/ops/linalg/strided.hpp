// Products of matrices in any layout, which may update a part of another matrix.
#pragma once

#include <optional>

#include "device/lowering.hpp"
#include "ops/kernels/strided.hpp"
#include "ops/linalg/product.hpp"

namespace syclone::ops {

/// The matrices in a view's last two axes, ready to be bound.
class PendingMatrices {
 public:
  explicit PendingMatrices(const View& view)
      : view_(view), at_(view.layout.axes(0, view.layout.rank() - 2)) {}

  template <class T>
  StridedBatch<const T> read(Binder& bind) const {
    return at(bind.read(view_).as<T>());
  }
  template <class T>
  StridedBatch<T> write(Binder& bind) const {
    return at(bind.write(view_).as<T>());
  }

 private:
  template <class T>
  StridedBatch<T> at(T* data) const {
    return {{data, view_.layout.strides.end()[-2], view_.layout.strides.back()}, at_};
  }

  View view_;
  Indexer at_;
};

inline std::int64_t count_matrices(const View& view) {
  return view.layout.axes(0, view.layout.rank() - 2).size();
}

/// The same matrices for each of those of `shape`.
View for_all_batches(const View& view, Extents shape);

/// Room for a product's result, in the layout that is fastest to compute.
View allocate_product(Emitter& emit, DType dtype, const Extents& shape);

/// See `StridedProblem`.
struct StridedOptions {
  double scale = 1;
  bool accumulates = false;
  bool is_lower = false;
};

/// All three are float32 or float64, and have the same batch axes. Either the rows or the columns
/// of `c` are contiguous.
void launch_strided(Emitter& emit, const View& a, const View& b, const View& c,
                    const StridedOptions& options);

/// Writes zeros above the diagonals of dense square matrices or, if it `mirrors`, what lies below.
void fill_upper(Emitter& emit, const View& matrices, bool mirrors);

/// Computes a matrix product that way, if that is best: in float64, and where a changing matrix
/// meets a few vectors, so that packing it would cost more than the product.
std::optional<View> multiply_strided(Lowering& lowering, const EpilogueSpec& epilogue);

}  // namespace syclone::ops
