#include "backends/cpu/lowerings/packing.hpp"

#include "ops/elementwise/map.hpp"

namespace syclone::cpu {
namespace {

/// The type whose size is that of a word in the packed factor.
DType packed_type(Words words) {
  return words == Words::int16_pairs ? DType::int16 : DType::float32;
}

}  // namespace

View pack(Emitter& emit, const View& given, std::int64_t tap_axes, Words words,
          const std::optional<View>& scales) {
  const View view = is_half(given.dtype) ? ops::make_dense(emit, given, DType::float32) : given;
  const Layout& layout = view.layout;
  const std::int64_t n_axis = layout.rank() - tap_axes - 2;
  const Layout batch = layout.axes(0, n_axis);
  const Layout taps = layout.axes(n_axis + 1, layout.rank() - 1);
  const auto tap_run = taps.reshaped({taps.size()});
  const PackProblem outline{.words = words,
                            .has_adjacent_taps = taps.size() > 1 && tap_run &&
                                                 tap_run->strides.front() == 1 &&
                                                 layout.strides.back() == taps.size(),
                            .batch_at = Indexer(batch),
                            .tap_at = Indexer(taps),
                            .channel_stride = to_int32(layout.strides.back()),
                            .column_stride = to_int32(layout.strides[n_axis]),
                            .batches = to_int32(batch.size()),
                            .n = to_int32(layout.shape[n_axis]),
                            .taps = to_int32(taps.size()),
                            .channels = to_int32(layout.shape.back())};
  Shape shape = batch.shape;
  shape.insert(shape.end(), {round_up(outline.n, panel_width()), outline.panel_rows()});
  View packed = emit.allocate(packed_type(words), shape);
  emit.launch([=, threads = emit.target().compute_units](Binder& bind) {
    PackProblem problem = outline;
    problem.input = bind.read(view);
    if (scales) problem.scales = bind.read(*scales).as<float>();
    problem.output = bind.write(packed).as<std::byte>();
    return Pack(problem, threads);
  });
  return packed;
}

void unpack(Emitter& emit, const View& packed, const View& to, std::int64_t tap_axes, Words words) {
  const std::int64_t n_axis = to.layout.rank() - tap_axes - 2;
  const std::int64_t batches = to.layout.axes(0, n_axis).size();
  const std::int64_t taps = to.layout.axes(n_axis + 1, to.layout.rank() - 1).size();
  const std::int64_t columns = packed.shape().end()[-2];
  const std::int64_t width = panel_width();
  const std::int64_t per_word = elements_per_word(words);
  const std::int64_t tap_words = ceil_div(to.shape().back(), per_word);
  const Layout elements{{batches * columns / width, width, taps * tap_words, per_word},
                        {packed.shape().back() * width * per_word, per_word, width * per_word, 1}};
  const View rows = ops::make_dense(emit, {packed.buffer, to.dtype, elements}, to.dtype);
  Extents padded = to.shape();
  padded[n_axis] = columns;
  padded.back() = tap_words * per_word;
  ops::copy(emit, rows.with({to.shape(), dense_strides(padded)}), to);
}

}  // namespace syclone::cpu
