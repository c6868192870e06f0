// Bringing the tiles of an element-wise program from and to memory, in any layout and type.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/basic/convert.hpp"
#include "backends/cpu/basic/map.hpp"

namespace syclone::cpu {

/// The elements from `first` on, if they are adjacent in memory. Else null.
inline std::byte* find_run(const void* data, int width, const Indexer& at, std::uint32_t first,
                           int size) {
  const Indexer::Axis& inner = at.axes.front();
  std::uint32_t outer = first;
  if ((inner.stride != 1 && size > 1) || inner.extent.peel(outer) + size > inner.extent.value())
    return nullptr;
  return static_cast<std::byte*>(const_cast<void*>(data)) + std::int64_t{at(first)} * width;
}

struct alignas(64) Tile : std::array<std::byte, Map::max_tile(1) * sizeof(double)> {};

/// An input's elements for one tile after another.
class TileReader {
 public:
  void open(const MapProblem::Input& input, DType arithmetic);

  /// Whether all elements of a tile are the same one.
  [[nodiscard]] bool is_uniform(std::uint32_t first, int size) const {
    const Indexer::Axis& inner = input_->at.axes.front();
    return inner.stride == 0 && inner.extent.peel(first) + size <= inner.extent.value();
  }

  const void* read(std::uint32_t first, int size) {
    const void* run = convert_ == nullptr
                          ? find_run(input_->source.data, width_, input_->at, first, size)
                          : nullptr;
    return run != nullptr ? run : fetch(first, size);
  }

  void read_into(void* to, std::uint32_t first, int size) const;

 private:
  const void* fetch(std::uint32_t first, int size);

  Tile tile_;
  const MapProblem::Input* input_ = nullptr;
  Converter convert_ = nullptr;
  int width_ = 0;
  std::int64_t key_ = -1;  ///< Equal for tiles that begin with the same elements.
  int size_ = 0;
};

class TileWriter {
 public:
  TileWriter(const MapProblem& problem, DType arithmetic);

  /// Where a tile can be computed, without a call of `write`. Else null.
  [[nodiscard]] void* find_in_place(std::uint32_t first, int size) const {
    return convert_ == nullptr ? find_run(data_, width_, at_, first, size) : nullptr;
  }

  void write(const void* tile, std::uint32_t first, int size) const;

 private:
  void* data_;
  const Indexer& at_;
  Converter convert_;
  int width_;
};

}  // namespace syclone::cpu
