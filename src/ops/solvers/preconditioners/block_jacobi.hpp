// The block-Jacobi preconditioner.
#pragma once

#include <array>

#include "ops/sparse/portable/solvers.hpp"
#include "ops/sparse/sparse_launch.hpp"

namespace syclone::ops {

class BlockJacobi {
 public:
  static constexpr int max_block_size = PackedBlocks::max_size / 2;

  struct Options {
    int block_size;
    bool adapts;  ///< Else all blocks are stored in double.
  };

  using FormatCounts = std::array<std::int64_t, block_formats>;

  BlockJacobi(Emitter& emit, const Pattern& pattern, const Numbers& numbers,
              const Options& options);

  /// Inverts and stores the blocks. Throws `Error` if one is singular.
  FormatCounts set_up(HostDriver& driver, const View& values) const;

  /// Both are dense, as [row, side].
  void apply(Launcher& launcher, const View& x, const View& result) const;

 private:
  [[nodiscard]] portable::SmallMatrices inverses(Binder& bind) const;
  [[nodiscard]] PackedBlocks packed(Binder& bind) const;

  Target target_;
  Options options_;
  PatternViews matrix_;
  std::int32_t rows_;
  std::int32_t parts_;  ///< Of a number.
  std::int32_t size_;   ///< Of a block's side, in real numbers.
  std::int32_t blocks_;
  std::int32_t interleaved_;
  View inverses_;
  View words_;
  View starts_;
  View formats_;
};

}  // namespace syclone::ops
