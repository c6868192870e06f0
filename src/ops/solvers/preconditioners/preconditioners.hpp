// Preconditioners that are built from a matrix's values, and kept while those stay the same.
#pragma once

#include <list>

#include "ops/solvers/preconditioners/steps.hpp"

namespace syclone::ops {

/// All solves with one pattern and one kind share one. Any number of threads may use it.
class BuiltPreconditioners {
 public:
  struct Options {
    enum class Kind : std::uint8_t { multigrid, incomplete_cholesky, incomplete_lu };

    Kind kind;
    double threshold = 0;  ///< Multigrid's strength, or LU's drop tolerance.
    int fill_factor = 0;
    bool is_hermitian = false;
  };

  /// One in a device's memory, which serves one solve at a time.
  struct Prepared {
    DeviceId device;
    int compute_units;
    std::int64_t columns;
    Tensor values;
    std::shared_ptr<const sparse::Steps> steps;
    Workspace memory{};
    View values_on_device{};
    std::optional<StepRunner> runner{};
  };

  BuiltPreconditioners(Pattern pattern, const Options& options)
      : pattern_(std::move(pattern)), options_(options) {}

  static std::shared_ptr<const BuiltPreconditioners> of(const Pattern& pattern,
                                                        const Options& options);

  /// For `values` as [entry, part]. The driver then uses its memory. `flag` is an int32 to work in.
  std::unique_ptr<Prepared> borrow(HostDriver& driver, const View& values, std::int64_t columns,
                                   const View& flag) const;
  void give_back(std::unique_ptr<Prepared> prepared) const;

 private:
  /// A matrix and, for its gradient, the adjoint.
  static constexpr std::size_t max_kept = 2;

  [[nodiscard]] sparse::Steps build(const Tensor& values) const;

  Pattern pattern_;
  Options options_;
  mutable Mutex mutex_;
  mutable std::list<std::unique_ptr<Prepared>> kept_;  ///< The latest first.
};

}  // namespace syclone::ops
