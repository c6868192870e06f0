// Matrix products and convolutions, block by block.
//
// A block of b streams from the L2 cache, while prefetches bring the next one in from memory.
#include "backends/cpu/products/gemm.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/products/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/products/strips-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace syclone::cpu::HWY_NAMESPACE {
namespace {

constexpr int hot_floats = 2048;

/// Finds the rows of a windowed a, within one block of k.
class RowFinder {
 public:
  RowFinder(const ProductProblem& problem, const float* a, const float* padding, int first_tap,
            int taps)
      : window_(problem.window),
        a_(a),
        padding_(padding),
        pixel_stride_(problem.a_row_stride),
        taps_(taps) {
    for (int tap = 0; tap < taps; ++tap) shifts_[tap] = window_.shift(first_tap + tap);
  }

  /// Points `strips` at `rows` rows. Returns how many such strips lie evenly spaced from there on.
  int find(Strips& strips, int first_row, int rows) {
    strips.a = pointers_.data();
    strips.a_strip_stride = pixel_stride_ * window_.x.stride * rows;
    const Window::Axis& x = window_.x;
    bool is_regular = true;
    has_only_padding_ = true;
    int room = 0;
    // The rows are taken in runs that share a line of the image.
    for (int row = 0; row < rows;) {
      const Window::Point origin = window_.origin(first_row + row);
      std::uint32_t line = first_row + row;
      const int rest_of_line = x.output.value() - x.output.peel(line);
      const int run = std::min(rows - row, rest_of_line);
      for (int tap = 0; tap < taps_; ++tap) {
        const Window::Point& shift = shifts_[tap];
        const std::int32_t start =
            window_.pixel({origin.image, origin.z, origin.y, -shift.x}, shift);
        const float** pointers = &pointers_[tap * tile_rows + row];
        for (int step = 0, at = origin.x + shift.x; step < run; ++step, at += x.stride) {
          const bool is_inside = start >= 0 && x.contains(at);
          pointers[step] = is_inside ? a_ + (start + at) * pixel_stride_ : padding_;
          is_regular = is_regular && is_inside;
          has_only_padding_ = has_only_padding_ && !is_inside;
        }
      }
      const int last_origin = x.input - 1 - (x.kernel.value() - 1) * x.dilation;
      room = row == 0 ? std::min(rest_of_line, (last_origin - origin.x) / x.stride + 1) : 0;
      row += run;
    }
    return is_regular ? std::max(room / rows, 1) : 1;
  }

  /// Whether the last strip that was found misses the image.
  [[nodiscard]] bool has_only_padding() const { return has_only_padding_; }

 private:
  const Window& window_;
  const float* a_;
  const float* padding_;
  std::int64_t pixel_stride_;
  int taps_;
  bool has_only_padding_ = false;
  std::array<Window::Point, Gemm::max_block_taps> shifts_;
  std::array<const float*, std::size_t{Gemm::max_block_taps} * tile_rows> pointers_;
};

/// The thread's scratch memory, as a product divides it whose b is quantised, narrow or unpacked.
struct Workspace {
  std::array<float, Gemm::max_block_depth> padding;
  std::array<Hazard, 1024> hazards;
  std::array<float, scratch_bytes / sizeof(float) / 8> b;
  std::array<float, scratch_bytes / sizeof(float) / 2> sums;
};

std::int64_t position_in_c(const ProductProblem& p, const Block& block, std::int64_t row) {
  return std::int64_t{block.batch} * p.c_batch_stride + (block.first_row + row) * p.c_row_stride +
         block.first_column;
}

/// Where a block's first panel lies in the packed b.
const std::byte* find_panels(const Gemm& gemm, const Block& block, std::int64_t k) {
  const ProductProblem& p = gemm.problem;
  const std::int64_t word =
      p.b_batch(block.batch) + std::int64_t{block.first_column} * p.b_row_stride + k * panel;
  return p.b.as<std::byte>() + word * size_of(p.b.type);
}

/// Makes int16 pairs of a block of int8 values, and takes the zero points off.
void widen_block(const Gemm& gemm, const Block& block, int k, int depth, float* to) {
  const hn::Repartition<std::int16_t, Tag> wide;
  const hn::Rebind<std::int8_t, decltype(wide)> narrow;
  const ProductProblem& p = gemm.problem;
  const std::int32_t* zero_points = gemm.quantized.b_zero_points +
                                    std::int64_t{block.batch} * p.bias_batch_stride +
                                    block.first_column;
  for (int column = 0; column < block.columns; column += panel) {
    HWY_ALIGN std::array<std::int16_t, std::size_t{2} * panel> offsets{};
    for (int lane = 0; lane < 2 * std::min(panel, block.columns - column); ++lane)
      offsets[lane] =
          static_cast<std::int16_t>(zero_points[column + lane / 2] - gemm.quantized.b_shift);
    const auto* from = reinterpret_cast<const std::int8_t*>(find_panels(gemm, block, k)) +
                       std::int64_t{2} * column * p.b_row_stride;
    for (int step = 0; step < depth; ++step) {
      HWY_UNROLL(4)
      for (int lane = 0; lane < 2 * panel; lane += 2 * lanes, from += 2 * lanes, to += lanes) {
        const auto quantized = hn::PromoteTo(wide, hn::Load(narrow, from));
        hn::Store(hn::BitCast(tag, hn::Sub(quantized, hn::Load(wide, &offsets[lane]))), tag, to);
      }
    }
  }
}

/// Makes floats of a block of halves.
template <class Half>
void widen_halves(const Gemm& gemm, const Block& block, int k, int depth, float* to) {
  for (std::int64_t column = 0; column < block.columns; column += panel) {
    const Half* from = reinterpret_cast<const Half*>(find_panels(gemm, block, k)) +
                       column * gemm.problem.b_row_stride;
    HWY_UNROLL(4)
    for (int left = depth * tile_vectors; left > 0; --left, from += lanes, to += lanes)
      hn::Store(load_widened(from), tag, to);
  }
}

/// The left factor's zero point, as its words hold it.
std::int32_t zero_point_in_quads(const QuantizedProduct& quantized) {
  const auto is_unsigned = [](DType type) { return type == DType::uint8 ? 1 : 0; };
  return quantized.a_zero_point.load<std::int32_t>(0) +
         128 * (is_unsigned(quad_code_type()) - is_unsigned(quantized.a_zero_point.type));
}

Finish make_finish(const Gemm& gemm, const Block& block) {
  const ProductProblem& p = gemm.problem;
  const Epilogue& epilogue = p.epilogue;
  const std::int64_t column = std::int64_t{block.batch} * p.bias_batch_stride + block.first_column;
  Finish finish{.scale = epilogue.scale,
                .clamps = epilogue.activation.kind == Activation::Kind::clamp,
                .lowest = epilogue.activation.lowest,
                .highest = epilogue.activation.highest};
  if (holds_quads(gemm.words) && zero_point_in_quads(gemm.quantized) != 0) {
    finish.column_sums = reinterpret_cast<const std::int32_t*>(find_panels(gemm, block, p.k()));
    finish.a_zero_point = zero_point_in_quads(gemm.quantized);
  }
  if (gemm.quantized.scales != nullptr) finish.scales = gemm.quantized.scales + column;
  if (gemm.b_scales != nullptr) finish.scales = gemm.b_scales + column;
  if (epilogue.bias != nullptr) finish.bias = epilogue.bias + column;
  if (epilogue.residual && epilogue.residual.type == DType::float32) {
    finish.residual_stride = p.c_row_stride;
    finish.residual = epilogue.residual.as<float>() + position_in_c(p, block, 0);
  }
  return finish;
}

/// Stores adjacent results, which the epilogue has clamped, as quantised values. `position` is
/// its place in c.
void store_codes(const Gemm& gemm, const float* results, int size, std::int64_t position) {
  const Source residual = gemm.problem.epilogue.residual;
  const QuantizedSum sum = gemm.quantized.sum;
  std::uint8_t* const to = gemm.problem.c.as<std::uint8_t>() + position;
  const auto add = [&]<class Code>(const Code* other) SYCLONE_INLINE_LAMBDA {
    const hn::Rebind<Code, Tag> quantized;
    const auto total = [&](int index, int count) SYCLONE_INLINE_LAMBDA {
      const auto narrow = count >= lanes ? hn::LoadU(quantized, other + index)
                                         : hn::LoadN(quantized, other + index, count);
      const Vec theirs = hn::MulAdd(hn::ConvertTo(tag, hn::PromoteTo(int_tag, narrow)),
                                    splat(sum.scale), splat(sum.offset));
      return clamp(hn::MulAdd(hn::Round(load(results + index)), splat(sum.own_scale), theirs),
                   splat(sum.lowest), splat(sum.highest));
    };
    store_rounded(total, size, gemm.quantized.c_zero_point, to);
  };
  if (!residual) {
    store_rounded([&](int index, int) SYCLONE_INLINE_LAMBDA { return load(results + index); }, size,
                  gemm.quantized.c_zero_point, to);
  } else if (residual.type == DType::uint8) {
    add(residual.as<std::uint8_t>() + position);
  } else {
    add(residual.as<std::int8_t>() + position);
  }
}

Block find_block(const Gemm& gemm, std::int64_t task) {
  const ProductProblem& p = gemm.problem;
  const auto column_block = task % gemm.column_blocks;
  const auto row_block = task / gemm.column_blocks % gemm.row_blocks;
  const Share rows(row_block, gemm.row_blocks, p.m, tile_rows);
  const Share columns(column_block, gemm.column_blocks, p.n, panel);
  return {static_cast<int>(task / gemm.column_blocks / gemm.row_blocks), rows.first, rows.size,
          columns.first, columns.size};
}

void run_gemm(const Gemm& gemm, std::int64_t task) {
  const ProductProblem& p = gemm.problem;
  const Block block = find_block(gemm, task);
  const std::int64_t row = block.first_row;
  constexpr std::int64_t cached_words = 1 << 13;
  const bool is_cached = holds_quads(gemm.words) && std::int64_t{p.n} * p.k() <= cached_words;
  multiply_block(
      gemm, block,
      p.a.as<float>() + p.a_batch(block.batch) + (p.windowed ? 0 : row * p.a_row_stride),
      size_of(p.c.type) == 1 ? nullptr : p.c.as<float>() + position_in_c(p, block, 0),
      is_cached ? nullptr
                : find_panels(gemm, find_block(gemm, std::min(task + 1, gemm.tasks() - 1)), 0));
}

int get_panel_width() { return panel; }

}  // namespace

void multiply_block(const Gemm& gemm, const Block& block, const float* a, float* c,
                    const void* next) {
  const ProductProblem& p = gemm.problem;
  const bool stores_codes = c == nullptr;
  const bool has_whole_rows = block.columns == p.c_row_stride;
  const bool packs = gemm.b_depth_stride != 0;
  const bool stages = packs || gemm.words == Words::int16_pairs || is_half(p.b.type);
  Workspace* workspace = holds_codes(gemm.words) || stages ? scratch<Workspace>() : nullptr;
  const float* padding = zeros();
  if (holds_quads(gemm.words) && p.windowed) {
    std::memset(workspace->padding.data(), zero_point_in_quads(gemm.quantized),
                sizeof(workspace->padding));
    padding = workspace->padding.data();
  }

  const int total_depth = p.k();
  for (int k = 0; k < total_depth;) {
    const int tap = p.windowed ? k / p.depth : 0;
    const int channel = k - tap * p.depth;
    Strips strips{
        .words = gemm.words,
        .segments = p.windowed ? std::clamp(std::min(gemm.block_depth, total_depth - k) / p.depth,
                                            1, Gemm::max_block_taps)
                               : 1,
        .segment_depth = std::min(gemm.block_depth, p.depth - channel),
        .b = reinterpret_cast<const float*>(find_panels(gemm, block, k)),
        .panel_stride = std::int64_t{p.b_row_stride} * panel,
        .c = stores_codes ? workspace->sums.data() : c,
        .c_stride =
            stores_codes && !has_whole_rows ? round_up(block.columns, panel) : p.c_row_stride,
        .accumulates = k > 0};
    const int depth = strips.segments * strips.segment_depth;
    const bool is_last = k + depth == total_depth;
    if (is_last) strips.finish = make_finish(gemm, block);
    if (packs) {
      pack_block(p.b.as<float>() + p.b_batch(block.batch) + std::int64_t{k} * gemm.b_depth_stride +
                     std::int64_t{block.first_column} * p.b_row_stride,
                 gemm.b_depth_stride, p.b_row_stride, depth, block.columns, workspace->b.data());
    } else if (gemm.words == Words::int16_pairs) {
      widen_block(gemm, block, k, depth, workspace->b.data());
    } else if (p.b.type == DType::float16) {
      widen_halves<hwy::float16_t>(gemm, block, k, depth, workspace->b.data());
    } else if (p.b.type == DType::bfloat16) {
      widen_halves<hwy::bfloat16_t>(gemm, block, k, depth, workspace->b.data());
    }
    if (stages) {
      strips.b = workspace->b.data();
      strips.panel_stride = std::int64_t{depth} * panel;
    }
    if (gemm.words == Words::checked_quads) find_hazards(strips, block.columns, workspace->hazards);
    if (next != nullptr && !packs)
      strips.prefetch(is_last ? next : find_panels(gemm, block, k + depth), block.rows);
    // Where b lies column by column, each block of k brings in its share of the next task's.
    if (next != nullptr && gemm.b_depth_stride == 1 && p.b_row_stride == total_depth)
      strips.prefetch(static_cast<const float*>(next) + std::int64_t{k} * block.columns,
                      block.rows);

    // What follows the last block takes a few strips at a time, while they are in the L1 cache.
    const bool has_more =
        is_last && (stores_codes || p.epilogue.activation.kind > Activation::Kind::clamp);
    const int most_rows = has_more
                              ? std::clamp(hot_floats / block.columns / tile_rows, 1, 8) * tile_rows
                              : block.rows;
    std::optional<RowFinder> finder;
    if (p.windowed) finder.emplace(p, a + channel, padding, tap, strips.segments);
    for (int row = 0; row < block.rows;) {
      const int left = block.rows - row;
      int rows = left < 2 * most_rows ? left : most_rows;
      float* const results = strips.c;
      if (finder) {
        const int height =
            left > 2 * tile_rows ? tile_rows : ceil_div(left, ceil_div(left, tile_rows));
        const int count =
            std::min(finder->find(strips, block.first_row + row, height), rows / height);
        // Wide dilations leave whole taps in the padding. That of quads is not zero.
        const int segments = strips.segments;
        if (finder->has_only_padding() && !holds_quads(gemm.words)) strips.segments = 0;
        multiply_strips(strips, count, height, block.columns);
        strips.segments = segments;
        rows = count * height;
      } else {
        multiply_rows(strips, a + std::int64_t{row} * p.a_row_stride + k, p.a_row_stride, rows,
                      block.columns);
      }
      const int together = has_whole_rows ? rows : 1;
      for (std::int64_t line = 0; has_more && line < rows; line += together) {
        float* const values = results + line * strips.c_stride;
        const int size = together * block.columns;
        if (stores_codes) {
          store_codes(gemm, values, size, position_in_c(p, block, row + line));
        } else {
          finish_stored(p.epilogue, values, size);
        }
      }
      if (stores_codes && k == 0 && is_last) strips.c = results;
      row += rows;
    }
    k += depth;
  }
}

}  // namespace syclone::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace syclone::cpu {

HWY_EXPORT(run_gemm);
HWY_EXPORT(get_panel_width);

void Gemm::run(std::int64_t task) const { HWY_DYNAMIC_DISPATCH(run_gemm)(*this, task); }
int panel_width() { return HWY_DYNAMIC_DISPATCH(get_panel_width)(); }

}  // namespace syclone::cpu
#endif
