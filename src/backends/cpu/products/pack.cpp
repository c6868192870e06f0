// Brings the factors of a product into the words and panels that its main loop reads.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "backends/cpu/products/gemm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/pack.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {

void pack_panel(const float* from, std::int64_t depth_stride, std::int64_t column_stride, int depth,
                int columns, float* to) {
  for (int column = 0; column < panel; column += lanes) {
    const float* input = from + std::min(column, columns - 1) * column_stride;
    const int count = std::clamp(columns - column, 0, lanes);
    std::int64_t k = 0;
    if (column_stride == 1 || count == 0) {
      for (; k < depth; ++k) store(load(input + k * depth_stride, count), to + k * panel + column);
    } else if (depth_stride == 1 && count == lanes) {
      for (; k + 4 <= depth; k += 4)
        transpose_four(input + k, column_stride, to + k * panel + column, panel);
    }
    for (; k < depth; ++k) {
      for (int lane = 0; lane < lanes; ++lane)
        to[k * panel + column + lane] =
            lane < count ? input[k * depth_stride + lane * column_stride] : 0;
    }
  }
}

void pack_block(const float* from, std::int64_t depth_stride, std::int64_t column_stride, int depth,
                int columns, float* to) {
  constexpr std::int64_t ahead = 4;
  if (column_stride == 1) {
    for (std::int64_t k = 0; k < depth; ++k) {
      if (k + ahead < depth) prefetch(from + (k + ahead) * depth_stride, columns);
      pack_row(from + k * depth_stride, columns, to + k * panel, std::int64_t{depth} * panel);
    }
    return;
  }
  for (int column = 0; column < columns; column += panel) {
    pack_panel(from + column * column_stride, depth_stride, column_stride, depth,
               std::min(panel, columns - column), to + std::int64_t{column} * depth);
  }
}

void transpose_block(const float* from, std::int64_t from_stride, int rows, int columns, float* to,
                     std::int64_t to_stride) {
  const auto move = [&](std::int64_t row, std::int64_t first_column) HWY_ATTR {
    for (std::int64_t column = first_column; column < columns; ++column)
      to[column * to_stride + row] = from[row * from_stride + column];
  };
  std::int64_t row = 0;
  for (; row + lanes <= rows; row += lanes) {
    std::int64_t column = 0;
    for (; column + 4 <= columns; column += 4) {
      // Each turn asks for its share of the next rows.
      if (row + std::int64_t{2} * lanes <= rows) {
        constexpr int turns = 4;
        for (std::int64_t line = column / 4 % turns; line < lanes; line += turns)
          __builtin_prefetch(from + (row + lanes + line) * from_stride + column);
      }
      transpose_four(from + row * from_stride + column, from_stride, to + column * to_stride + row,
                     to_stride);
    }
    for (int line = 0; line < lanes && column < columns; ++line) move(row + line, column);
  }
  for (; row < rows; ++row) move(row, 0);
}

namespace {

/// Returns the end of what it has written.
template <int PerWord, class From, class To, class Convert>
To* pack_words(const PackProblem& p, const From* from, int columns, To* to,
               const Convert& convert) {
  const std::int64_t size = round_up<std::int64_t>(p.channels, PerWord) * panel;
  const std::int64_t channel_stride = p.channel_stride;
  const std::int64_t column_stride = p.column_stride;
  const int channels = p.channels;
  for (int tap = 0; tap < p.taps; ++tap, to += size) {
    if (columns < panel || channels % PerWord != 0) std::fill_n(to, size, To{});
    const From* input = from + p.tap_at(tap);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      To* row = to + channel / PerWord * PerWord * panel + channel % PerWord;
      for (std::int64_t column = 0; column < columns; ++column)
        row[column * PerWord] =
            convert(input[channel * channel_stride + column * column_stride], column);
    }
  }
  return to;
}

/// Copies rows of a panel that lie `stride` apart, and multiplies them by their columns' factors.
void scale_rows(const float* from, std::int64_t stride, int rows, const float* factors, float* to) {
  for (int row = 0; row < rows; ++row, from += stride, to += panel) {
    HWY_UNROLL(4)
    for (int lane = 0; lane < panel; lane += lanes)
      store(hn::Mul(load(from + lane), load(factors + lane)), to + lane);
  }
}

void pack_floats(const PackProblem& p, const float* from, int columns, const float* factors,
                 float* to) {
  constexpr int buffer_rows = 4096 / panel;
  const std::int64_t tap_size = std::int64_t{p.channels} * panel;
  if (!p.has_adjacent_taps || p.taps > buffer_rows) {
    for (int tap = 0; tap < p.taps; ++tap, to += tap_size) {
      pack_panel(from + p.tap_at(tap), p.channel_stride, p.column_stride, p.channels, columns, to);
      if (p.scales != nullptr) scale_rows(to, panel, p.channels, factors, to);
    }
    return;
  }
  // The columns are turned in the order that they lie in, and then sorted by tap in the L1 cache.
  HWY_ALIGN std::array<float, std::size_t{buffer_rows} * panel> buffer;
  for (int first = 0, most = buffer_rows / p.taps; first < p.channels; first += most) {
    const int channels = std::min(most, p.channels - first);
    pack_panel(from + std::int64_t{first} * p.taps, 1, p.column_stride, channels * p.taps, columns,
               buffer.data());
    for (std::int64_t tap = 0; tap < p.taps; ++tap) {
      scale_rows(&buffer[tap * panel], std::int64_t{p.taps} * panel, channels, factors,
                 to + tap * tap_size + std::int64_t{first} * panel);
    }
  }
}

/// `scales` are those of the panel's columns, or null.
void pack_one(const PackProblem& p, std::int64_t position, int columns, const float* scales,
              std::int64_t first_word) {
  std::array<float, panel> factors;
  factors.fill(1);
  if (scales != nullptr) std::copy_n(scales, columns, factors.begin());
  const std::uint8_t flip = p.input.type == DType::uint8 ? 0x80 : 0;
  const auto to_int8 = [flip](std::uint8_t code, std::int64_t /*column*/) {
    return static_cast<std::int8_t>(code ^ flip);
  };
  auto* const quantized = reinterpret_cast<std::int8_t*>(p.output);
  if (p.words == Words::floats) {
    pack_floats(p, p.input.as<float>() + position, columns, factors.data(),
                reinterpret_cast<float*>(p.output) + first_word);
  } else if (p.words == Words::bfloat16_pairs) {
    pack_words<2>(p, p.input.as<float>() + position, columns,
                  reinterpret_cast<BFloat16*>(p.output) + 2 * first_word,
                  [&](float value, std::int64_t column) {
                    return convert<BFloat16>(value * factors[column]);
                  });
  } else if (p.words == Words::int16_pairs) {
    pack_words<2>(p, p.input.as<std::uint8_t>() + position, columns, quantized + 2 * first_word,
                  to_int8);
  } else {
    std::int8_t* end = pack_words<4>(p, p.input.as<std::uint8_t>() + position, columns,
                                     quantized + 4 * first_word, to_int8);
    const hn::Repartition<std::int8_t, Tag> bytes;
    for (int column = 0; column < 4 * panel; column += 4 * lanes) {
      auto sums = hn::Zero(int_tag);
      for (const std::int8_t* row = quantized + 4 * first_word; row != end;
           row += std::ptrdiff_t{4} * panel)
        sums = hn::Add(sums, hn::SumsOf4(hn::Load(bytes, row + column)));
      hn::Store(hn::BitCast(bytes, sums), bytes, end + column);
    }
  }
}

void run_pack(const Pack& pack, std::int64_t task) {
  const PackProblem& p = pack.problem;
  const int panels = ceil_div(p.n, panel);
  for (auto item = pack.chunks.begin(task); item < pack.chunks.end(task); ++item) {
    const auto column = static_cast<int>(item % panels * panel);
    pack_one(p, p.batch_at(item / panels) + std::int64_t{column} * p.column_stride,
             std::min(panel, p.n - column),
             p.scales == nullptr ? nullptr : p.scales + item / panels * p.n + column,
             item * panel * p.panel_rows());
  }
}

/// Calls `convert(from, to, size)` on runs of elements.
template <class From, class To, class Convert>
HWY_INLINE void recode_rows(const Recode& recode, std::int64_t task, const Convert& convert) {
  const RecodeProblem& p = recode.problem;
  const std::int64_t columns = p.columns;
  const std::int64_t padded = round_up<std::int64_t>(columns, sizeof(float) / sizeof(To));
  const std::int64_t first = recode.chunks.begin(task);
  const std::int64_t rows = recode.chunks.end(task) - first;
  const From* from = p.input.as<From>() + first * columns;
  To* to = reinterpret_cast<To*>(p.output) + first * padded;
  if (padded == columns) return convert(from, to, rows * columns);
  std::fill_n(to, rows * padded, To{});
  for (std::int64_t row = 0; row < rows; ++row)
    convert(from + row * columns, to + row * padded, columns);
}

template <class Code>
void centre_codes(const Recode& recode, std::int64_t task) {
  const hn::Repartition<std::int16_t, Tag> wide;
  const hn::Rebind<Code, decltype(wide)> narrow;
  const auto zero_point = recode.problem.zero_point.load<std::int16_t>(0);
  recode_rows<Code, std::int16_t>(
      recode, task, [&](const Code* from, std::int16_t* to, std::int64_t size) HWY_ATTR {
        std::int64_t index = 0;
        for (constexpr int step = 2 * lanes; index + step <= size; index += step)
          hn::StoreU(hn::Sub(hn::PromoteTo(wide, hn::LoadU(narrow, from + index)),
                             hn::Set(wide, zero_point)),
                     wide, to + index);
        for (; index < size; ++index)
          to[index] = static_cast<std::int16_t>(from[index] - zero_point);
      });
}

void run_recode(const Recode& recode, std::int64_t task) {
  const RecodeProblem& p = recode.problem;
  if (p.words == Words::int16_pairs) {
    (p.input.type == DType::uint8 ? centre_codes<std::uint8_t> : centre_codes<std::int8_t>)(recode,
                                                                                            task);
  } else if (holds_quads(p.words)) {
    const std::uint8_t flip = p.input.type == quad_code_type() ? 0 : 0x80;
    const hn::Repartition<std::uint8_t, Tag> bytes;
    recode_rows<std::uint8_t, std::uint8_t>(
        recode, task, [&](const std::uint8_t* from, std::uint8_t* to, std::int64_t size) HWY_ATTR {
          std::int64_t index = 0;
          for (constexpr int step = 4 * lanes; index + step <= size; index += step)
            hn::StoreU(hn::Xor(hn::LoadU(bytes, from + index), hn::Set(bytes, flip)), bytes,
                       to + index);
          for (; index < size; ++index) to[index] = from[index] ^ flip;
        });
  } else {
    const hn::Rebind<hwy::bfloat16_t, Tag> narrow;
    recode_rows<float, hwy::bfloat16_t>(
        recode, task, [&](const float* from, hwy::bfloat16_t* to, std::int64_t size) HWY_ATTR {
          for_each_vector(size, [&](std::int64_t index, std::int64_t count) HWY_ATTR {
            hn::StoreN(hn::DemoteTo(narrow, load(from + index, count)), narrow, to + index, count);
          });
        });
  }
}

}  // namespace
}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_pack);
HWY_EXPORT(run_recode);

void Pack::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_pack)(*this, task); }
void Recode::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_recode)(*this, task); }

}  // namespace syclone::cpu
#endif
