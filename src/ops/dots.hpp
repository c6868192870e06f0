// Dot products whose arithmetic may be wider than their operands.
#pragma once

#include "graph/lowering.hpp"

namespace syclone::ops {

/// Multiplies up to `rows` contiguous rows of one length by a vector, any number of times.
class DotsLauncher {
 public:
  DotsLauncher(ir::Emitter& emit, std::int64_t rows, std::int64_t length, DType arithmetic);

  /// Without a vector, it sums the rows.
  void launch(ir::Launcher& launcher, const ir::View& matrix, const std::optional<ir::View>& vector,
              const ir::View& result) const;

 private:
  void launch_parts(ir::Launcher& launcher, const ir::View& matrix,
                    const std::optional<ir::View>& vector, const ir::View& sums,
                    std::int64_t part_length) const;

  Target target_;
  DType arithmetic_;

  /// Partial sums, each of the rows before it.
  struct Stage {
    std::int64_t part_length;
    ir::View sums;
  };
  std::vector<Stage> stages_;
};

}  // namespace syclone::ops
