// Products of matrices in any layout, which may update a part of another matrix.
#pragma once

#include <optional>

#include "device/lowering.hpp"
#include "ops/elementwise/map.hpp"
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

  [[nodiscard]] bool has_contiguous_axis() const {
    return view_.layout.strides.back() == 1 || view_.layout.strides.end()[-2] == 1;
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

/// Whether a product of this shape is a matrix times a few vectors.
bool has_few_columns(const Extents& shape);

/// Memory for a product's result, in the layout that is fastest to compute.
View allocate_product(Emitter& emit, DType dtype, const Extents& shape);

/// See `StridedProblem`.
struct StridedOptions {
  double scale = 1;
  bool accumulates = false;
  bool is_lower = false;
};

/// A `StridedProblem` of either type, ready to be bound.
struct PendingStrided {
  /// Launches the kernel that `make(const StridedProblem<T>&)` returns.
  template <class Make>
  void launch(Emitter& emit, const Make& make) const {
    visit_wide(dtype, [&]<class T>(T) {
      emit.launch([self = *this, make](Binder& bind) { return make(self.template bound<T>(bind)); },
                  {2.0 * batches * m * n * depth});
    });
  }

  template <class T>
  StridedProblem<T> bound(Binder& bind) const {
    return {a.read<T>(bind),
            b.read<T>(bind),
            c.write<T>(bind),
            batches,
            m,
            n,
            depth,
            static_cast<T>(options.scale),
            options.accumulates,
            options.is_lower};
  }

  DType dtype;
  PendingMatrices a;
  PendingMatrices b;
  PendingMatrices c;
  std::int32_t batches;
  std::int32_t m;
  std::int32_t n;
  std::int32_t depth;
  StridedOptions options;
};

extern Hook<bool(Emitter&, const PendingStrided&)> tuned_strided;

/// All three are float32 or float64, and have the same batch axes. Either the rows or the columns
/// of `c` are contiguous.
void launch_strided(Emitter& emit, const View& a, const View& b, const View& c,
                    const StridedOptions& options);

/// Writes zeros above the diagonals of dense square matrices or, if it `mirrors`, what lies below.
void fill_upper(Emitter& emit, const View& matrices, bool mirrors);

/// Gives the product of two matrices of one type. If that is symmetric, it computes only one half.
View multiply_matrices(Emitter& emit, const View& a, const View& b);
using MultiplyMatrices = decltype(&multiply_matrices);

/// Lowers a `MatMul` without copying its factors, if that is best: in float64, and where a changing
/// matrix meets a few vectors, so that a copy would cost more than the product. `multiply` is used
/// unless there are several batches.
std::optional<View> multiply_strided(Lowering& lowering, const EpilogueSpec& epilogue,
                                     MultiplyMatrices multiply = multiply_matrices);

}  // namespace syclone::ops
