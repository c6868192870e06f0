#include "backends/cpu/basic/tiles.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/units.hpp"
#include "core/memory.hpp"

namespace syclone::cpu {
namespace {

/// Rows of elements that each lie at even steps.
template <class Unit>
struct Block {
  Unit* first;
  std::int64_t row_stride;
  std::int64_t stride;
};

template <class Unit>
void fill_row(Unit* to, int length, Unit value) {
  std::array<Unit, vector_bytes / sizeof(Unit)> pattern;
  pattern.fill(value);
  int index = 0;
  for (; index + std::ssize(pattern) <= length; index += pattern.size())
    std::memcpy(to + index, pattern.data(), sizeof(pattern));
  std::fill(to + index, to + length, value);
}

/// A call of `memcpy` costs more than a short row does.
template <class Unit>
void copy_row(Unit* to, const Unit* from, int length) {
  constexpr int step = 2 * vector_bytes / sizeof(Unit);
  int index = 0;
  for (; index + step <= length; index += step)
    std::memcpy(to + index, from + index, step * sizeof(Unit));
  if (index < length) std::copy(from + index, from + length, to + index);
}

/// Writes each element twice, as enlarging an image does.
template <class Unit>
void double_row(Unit* to, const Unit* from, std::int64_t length) {
  constexpr int step = 4;
  std::int64_t index = 0;
  for (; index + step <= length; index += step) {
    std::array<Unit, step> given;
    std::memcpy(given.data(), from + index, sizeof(given));
#pragma GCC unroll 8
    for (int each = 0; each < 2 * step; ++each) to[2 * index + each].bits = given[each / 2].bits;
  }
  for (; index < length; ++index) to[2 * index] = to[2 * index + 1] = from[index];
}

template <class Unit>
void move_block(Block<const Unit> from, Block<Unit> to, int rows, int length) {
  constexpr int short_row = 8;
  if (length == 2 && from.stride == 0 && from.row_stride == 1 && to.stride == 1 &&
      to.row_stride == 2)
    return double_row(to.first, from.first, rows);
  if (length < short_row && rows > length) {
    std::swap(rows, length);
    std::swap(from.row_stride, from.stride);
    std::swap(to.row_stride, to.stride);
  }
  for (int row = 0; row < rows; ++row) {
    const Unit* const source = from.first + row * from.row_stride;
    Unit* const target = to.first + row * to.row_stride;
    if (to.stride == 1 && from.stride == 1) {
      copy_row(target, source, length);
    } else if (to.stride == 1 && from.stride == 0) {
      fill_row(target, length, *source);
    } else {
#pragma GCC unroll 4
      for (int index = 0; index < length; ++index)
        target[index * to.stride] = source[index * from.stride];
    }
  }
}

/// Moves elements between a dense tile and their places in memory.
template <bool Reads, class Unit>
void move_tile(const Unit* from, Unit* to, const Indexer& at, std::uint32_t first, int size) {
  const Indexer::Axis& inner = at.axes[0];
  const Indexer::Axis& next = at.axes[1];
  for (int done = 0; done < size;) {
    std::uint32_t outer = first + done;
    const int length = std::min(inner.extent.value() - inner.extent.peel(outer), size - done);
    const int rows =
        length < inner.extent.value()
            ? 1
            : std::min(next.extent.value() - next.extent.peel(outer), (size - done) / length);
    const std::int64_t position = at(first + done);
    if (Reads) {
      move_block<Unit>({from + position, next.stride, inner.stride}, {to + done, length, 1}, rows,
                       length);
    } else {
      move_block<Unit>({from + done, length, 1}, {to + position, next.stride, inner.stride}, rows,
                       length);
    }
    done += rows * length;
  }
}

template <bool Reads>
void move_tile(int width, const void* from, void* to, const Indexer& at, std::uint32_t first,
               int size) {
  visit_unit(width, [&]<class Unit>(Unit) {
    move_tile<Reads>(static_cast<const Unit*>(from), static_cast<Unit*>(to), at, first, size);
  });
}

Converter converter_between(DType from, DType to) {
  return from == to ? nullptr : find_converter(from, to);
}

}  // namespace

Map::Tiling::Tiling(const MapProblem& problem, int max_tile) {
  std::int32_t shortest = problem.output_at.axes.front().extent.value();
  for (const MapProblem::Input& input : problem.inputs) {
    if (input.at.axes.front().extent.value() > 1)
      shortest = std::min(shortest, input.at.axes.front().extent.value());
  }
  span = shortest > max_tile ? shortest : max_tile / shortest * shortest;
  pieces = ceil_div(span, max_tile);
}

void TileReader::open(const MapProblem::Input& input, DType arithmetic) {
  input_ = &input;
  convert_ = converter_between(input.source.type, arithmetic);
  width_ = size_of(input.source.type);
}

const void* TileReader::fetch(std::uint32_t first, int size) {
  // A vector that is broadcast over rows gives each tile the same elements.
  const Indexer& at = input_->at;
  const bool repeats = at.axes[at.outermost].stride == 0 && at.outermost <= 1;
  std::uint32_t outer = first;
  const std::int64_t key = !repeats            ? first
                           : at.outermost == 0 ? 0
                                               : at.axes.front().extent.peel(outer);
  if (key == key_ && size <= size_) return tile_.data();
  key_ = key;
  size_ = size;
  read_into(tile_.data(), first, size);
  return tile_.data();
}

void TileReader::read_into(void* to, std::uint32_t first, int size) const {
  const Indexer& at = input_->at;
  if (convert_ == nullptr) return move_tile<true>(width_, input_->source.data, to, at, first, size);
  if (const void* run = find_run(input_->source.data, width_, at, first, size))
    return convert_(run, to, size);
  Tile stored;
  move_tile<true>(width_, input_->source.data, stored.data(), at, first, size);
  convert_(stored.data(), to, size);
}

TileWriter::TileWriter(const MapProblem& problem, DType arithmetic)
    : data_(problem.output.data),
      at_(problem.output_at),
      convert_(converter_between(arithmetic, problem.output.type)),
      width_(size_of(problem.output.type)) {}

void TileWriter::write(const void* tile, std::uint32_t first, int size) const {
  Tile stored;
  if (convert_ != nullptr) {
    if (void* run = find_run(data_, width_, at_, first, size)) return convert_(tile, run, size);
    convert_(tile, stored.data(), size);
    tile = stored.data();
  }
  move_tile<false>(width_, tile, data_, at_, first, size);
}

}  // namespace syclone::cpu
