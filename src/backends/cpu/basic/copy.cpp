#include "backends/cpu/basic/copy.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "backends/cpu/units.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/basic/copy.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

/// Between the three planes of a colour image and its pixels. Gives how many pixels are done.
template <class Word>
std::int64_t move_colours(const Word* from, std::int64_t in, Word* to, std::int64_t out, int pixels,
                          bool interleaves) {
  constexpr hn::ScalableTag<Word> d;
  std::int64_t done = 0;
  for (; done + lanes_of<Word> <= pixels; done += lanes_of<Word>) {
    if (interleaves) {
      const Word* red = from + done;
      hn::StoreInterleaved3(load(red), load(red + in), load(red + 2 * in), d, to + 3 * done);
      continue;
    }
    std::array<hn::Vec<decltype(d)>, 3> planes;
    hn::LoadInterleaved3(d, from + 3 * done, planes[0], planes[1], planes[2]);
    for (int plane = 0; plane < 3; ++plane) store(planes[plane], to + plane * out + done);
  }
  return done;
}

template <class Word>
void transpose_strip(const TransposeProblem& p, const Word* from, Word* to, int rows, int columns) {
  const std::int64_t in = p.input_stride;
  const std::int64_t out = p.output_stride;
  std::int64_t done_rows = 0;
  std::int64_t done_columns = 0;
  if (p.columns == 3 && out == 3) {
    done_rows = move_colours(from, in, to, out, rows, true);
    done_columns = columns;
  } else if (p.rows == 3 && in == 3) {
    done_rows = rows;
    done_columns = move_colours(from, in, to, out, columns, false);
  } else if constexpr (std::is_same_v<Word, float>) {
    done_rows = rows - rows % 4;
    done_columns = columns - columns % lanes;
    for (std::int64_t column = 0; column < done_columns; column += lanes) {
      for (std::int64_t row = 0; row < done_rows; row += 4)
        transpose_four(from + column * in + row, in, to + row * out + column, out);
    }
  }
  // So few columns stay in the cache from one row to the next, whatever their stride is.
  constexpr std::int64_t together = 8;
  const auto move = [&](std::int64_t first_row, std::int64_t end_row, std::int64_t start) HWY_ATTR {
    for (; start < columns && first_row < end_row; start += together) {
      const std::int64_t count = std::min(together, columns - start);
      for (std::int64_t row = first_row; row < end_row; ++row) {
        HWY_UNROLL(8)
        for (std::int64_t column = start; column < start + count; ++column)
          to[row * out + column] = from[column * in + row];
      }
    }
  };
  move(0, done_rows, done_columns);
  move(done_rows, rows, 0);
}

void run_transpose(const Transpose& kernel, std::int64_t task) {
  const TransposeProblem& p = kernel.problem;
  const Divisor strips(ceil_div(p.rows, Transpose::strip));
  const Divisor pieces(ceil_div(p.columns, Transpose::piece));
  visit_unit(size_of(p.input.type), [&]<class Unit>(Unit) HWY_ATTR {
    using Word = std::conditional_t<sizeof(Unit) == sizeof(float), float, decltype(Unit::bits)>;
    for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
      auto batch = static_cast<std::uint32_t>(item);
      const std::int64_t column = std::int64_t{pieces.peel(batch)} * Transpose::piece;
      const std::int64_t row = std::int64_t{strips.peel(batch)} * Transpose::strip;
      transpose_strip(p, p.input.as<Word>() + p.input_at(batch) + column * p.input_stride + row,
                      p.output.as<Word>() + p.output_at(batch) + row * p.output_stride + column,
                      std::min(Transpose::strip, p.rows - static_cast<int>(row)),
                      std::min(Transpose::piece, p.columns - static_cast<int>(column)));
    }
  });
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_transpose);

void Transpose::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_transpose)(*this, task); }

void Copy::run(std::int64_t task) const {
  const CopyProblem& p = problem;
  const Divisor pieces(ceil_div(p.run_bytes, piece_bytes));
  const std::int64_t size = size_of(p.output.type);
  for (auto item = chunks.begin(task); item < chunks.end(task); ++item) {
    auto run = static_cast<std::uint32_t>(item);
    const std::int64_t start = pieces.peel(run) * piece_bytes;
    std::memcpy(p.output.as<std::byte>() + p.output_at(run) * size + start,
                p.input.as<std::byte>() + p.input_at(run) * size + start,
                std::min(piece_bytes, p.run_bytes - start));
  }
}

}  // namespace syclone::cpu
#endif
