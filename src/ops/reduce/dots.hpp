// Dot products whose arithmetic may be wider than their operands.
#pragma once

#include "device/kernel_hook.hpp"
#include "device/lowering.hpp"
#include "ops/kernels/accessor.hpp"

namespace syclone::ops {

/// Asked for float, for double, and for arithmetic in double on floats.
template <class Arithmetic, class Storage>
inline constinit KernelHook<DotsProblem<Arithmetic, Storage>> tuned_dots;

/// Multiplies up to `rows` contiguous rows of one length by a vector, any number of times.
class DotsLauncher {
 public:
  DotsLauncher(Emitter& emit, std::int64_t rows, std::int64_t length, DType arithmetic);

  /// Without a vector, it sums the rows.
  void launch(Launcher& launcher, const View& matrix, const std::optional<View>& vector,
              const View& result) const;

 private:
  void launch_parts(Launcher& launcher, const View& matrix, const std::optional<View>& vector,
                    const View& sums, std::int64_t part_length) const;

  Target target_;
  DType arithmetic_;

  /// Partial sums, each of the rows before it.
  struct Stage {
    std::int64_t part_length;
    View sums;
  };
  std::vector<Stage> stages_;
};

}  // namespace syclone::ops
