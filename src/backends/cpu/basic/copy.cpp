#include "backends/cpu/basic/copy.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/basic/copy.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

void transpose_strip(const TransposeProblem& p, const float* from, float* to, int rows) {
  const std::int64_t in = p.input_stride;
  const std::int64_t out = p.output_stride;
  std::int64_t done_rows = 0;
  std::int64_t done_columns = p.columns;
  if (p.columns == 3 && out == 3) {  // A colour image.
    for (; done_rows + lanes <= rows; done_rows += lanes) {
      const float* red = from + done_rows;
      hn::StoreInterleaved3(load(red), load(red + in), load(red + 2 * in), tag, to + 3 * done_rows);
    }
  } else {
    done_rows = rows - rows % 4;
    done_columns = p.columns - p.columns % lanes;
    for (std::int64_t column = 0; column < done_columns; column += lanes) {
      for (std::int64_t row = 0; row < done_rows; row += 4)
        transpose_four(from + column * in + row, in, to + row * out + column, out);
    }
  }
  for (std::int64_t row = done_columns == p.columns ? done_rows : 0; row < rows; ++row) {
    for (std::int64_t column = row < done_rows ? done_columns : 0; column < p.columns; ++column)
      to[row * out + column] = from[column * in + row];
  }
}

void run_transpose(const Transpose& kernel, std::int64_t task) {
  const TransposeProblem& p = kernel.problem;
  const int strips = ceil_div(p.rows, Transpose::strip);
  for (auto item = kernel.chunks.begin(task); item < kernel.chunks.end(task); ++item) {
    const std::int64_t row = item % strips * Transpose::strip;
    transpose_strip(p, p.input + p.input_at(item / strips) + row,
                    p.output + p.output_at(item / strips) + row * p.output_stride,
                    std::min(Transpose::strip, p.rows - static_cast<int>(row)));
  }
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
    std::int64_t position = p.input_at(run);
    if (!p.lookup.advance(p.tuple_at(run), position)) continue;
    std::memcpy(p.output.as<std::byte>() + p.output_at(run) * size + start,
                p.input.as<std::byte>() + position * size + start,
                std::min(piece_bytes, p.run_bytes - start));
  }
}

}  // namespace syclone::cpu
#endif
