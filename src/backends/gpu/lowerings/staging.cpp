#include "backends/gpu/lowerings/staging.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "backends/gpu/portable/stage.hpp"
#include "backends/gpu/portable/unfold.hpp"

namespace syclone::gpu {

Axes memory_order(const Layout& layout) {
  Axes order = all_axes(layout.rank());
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::int64_t axis) { return std::abs(layout.strides[axis]); });
  return order;
}

View stage(Emitter& emit, const View& view, DType dtype) {
  const std::int64_t width = vector_bytes / size_of(dtype);
  const std::int64_t columns = view.shape().back();
  Shape vectors = view.shape();
  vectors.back() = round_up(columns, width);
  View staged = emit.allocate(dtype, vectors);
  vectors.back() /= width;

  Layout input{vectors, view.layout.strides};
  input.strides.back() *= width;
  Layout column{vectors, Strides(vectors.size(), 0)};
  column.strides.back() = width;
  // Neighbouring work-items read neighbouring addresses, as their writes are wide anyway.
  const Axes order = memory_order(input);

  visit_float(dtype, [&]<class T>(T) {
    const portable::Stage<T> outline{{},
                                     {},
                                     Indexer(input.transposed(order)),
                                     Indexer(Layout::dense(vectors).transposed(order)),
                                     Indexer(column.transposed(order)),
                                     static_cast<std::int32_t>(columns),
                                     static_cast<std::int32_t>(view.layout.strides.back()),
                                     static_cast<std::uint32_t>(element_count(vectors))};
    emit.launch([=](Binder& bind) {
      portable::Stage<T> kernel = outline;
      kernel.input = bind.read(view);
      kernel.output = bind.write(staged);
      return kernel;
    });
  });
  return staged;
}

bool has_rows_of_vectors(const View& view) {
  return view.has_aligned_rows() && view.shape().back() * size_of(view.dtype) % vector_bytes == 0;
}

View align_rows(Emitter& emit, const View& view, DType type) {
  return view.dtype == type && has_rows_of_vectors(view) ? view : stage(emit, view, type);
}

std::optional<View> unfold_lines(Emitter& emit, const View& image, Window& window, DType type) {
  const Extents& shape = image.shape();
  const Extents& strides = image.layout.strides;
  const std::int64_t width = vector_bytes / size_of(type);
  const std::int64_t depth = round_up(window.y.kernel.value() * shape[3], width);
  const std::int64_t steps =
      window.x.output.value() - 1 + ceil_div(window.x.kernel.value(), window.x.stride);
  const std::int64_t lines = shape[0] * window.y.output.value();
  if (static_cast<double>(lines) * static_cast<double>(steps * window.x.stride) *
          static_cast<double>(depth) >
      max_elements)
    return std::nullopt;

  View unfolded =
      emit.allocate(type, {shape[0], window.y.output.value(), steps, window.x.stride * depth});
  visit_float(type, [&]<class T>(T) {
    const portable::Unfold<T> outline{
        .strides = {to_int32(strides[0]), to_int32(strides[1]), to_int32(strides[2]),
                    to_int32(strides[3])},
        .window = window,
        .channels = Divisor(shape[3]),
        .vectors = Divisor(depth / width),
        .columns = Divisor(steps * window.x.stride),
        .count = static_cast<std::uint32_t>(unfolded.layout.size() / width)};
    emit.launch([=](Binder& bind) {
      portable::Unfold<T> kernel = outline;
      kernel.input = bind.read(image);
      kernel.output = bind.write(unfolded);
      return kernel;
    });
  });
  window.y = {.input = window.y.output.value(), .output = window.y.output};
  window.x = {.input = to_int32(steps), .output = window.x.output};
  return unfolded;
}

}  // namespace syclone::gpu
