// Where a value lies while a plan is being made.
#pragma once

#include <cstdint>

#include "core/memory.hpp"

namespace syclone {

/// A buffer of a plan. It gets an address only when the plan is bound to a run's context.
using BufferId = std::int32_t;

/// Elements in a buffer. Transposes, slices and broadcasts only make new views.
struct View {
  BufferId buffer = -1;
  DType dtype = DType::float32;  ///< As stored, which for floats may differ from the graph's type.
  Layout layout;

  bool operator==(const View&) const = default;

  [[nodiscard]] const Extents& shape() const { return layout.shape; }
  [[nodiscard]] View with(const Layout& other) const { return {buffer, dtype, other}; }

  /// The real parts of complex numbers for 0, and the imaginary ones for 1.
  [[nodiscard]] View part(int index) const {
    View view{buffer, real_type(dtype), {layout.shape, layout.strides, 2 * layout.offset + index}};
    for (std::int64_t& stride : view.layout.strides) stride *= 2;
    return view;
  }

  [[nodiscard]] bool is_aligned() const {
    return layout.offset * size_of(dtype) % vector_bytes == 0;
  }

  /// Whether each row is contiguous and starts where a vector may.
  [[nodiscard]] bool has_aligned_rows() const {
    for (std::int64_t axis = 0; axis + 1 < layout.rank(); ++axis) {
      if (layout.shape[axis] > 1 && layout.strides[axis] * size_of(dtype) % vector_bytes != 0)
        return false;
    }
    return is_aligned() && layout.strides.back() == 1;
  }
};

}  // namespace syclone
