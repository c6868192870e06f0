// Where gradients are added up, over steps and over ranks, before an update.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "distributed/ranks.hpp"
#include "train/program.hpp"
#include "train/variables.hpp"

namespace syclone::train {

/// The variables' gradients lie side by side in a few long vectors, in the order in which a
/// backward pass finishes them. To accumulate there are two sets of those, which the steps write in
/// turn, so that one that fails leaves the sums before it.
class Buckets {
 public:
  /// With `ranks` they lie where both the device and MPI reach them.
  Buckets(Device& device, const std::vector<Variable>& variables, int accumulate, Ranks* ranks);

  /// Appends the adding of `gradients` times `count`. Gives `report` once that is done, and after
  /// it a number as `Updater::append` does.
  ir::Value append_deposits(Program& program, const ir::Values& gradients, ir::Value count,
                            ir::Value report) const;

  /// The sums, as values of `program`. Null where `exists` is false.
  [[nodiscard]] ir::Values read(Program& program, const std::vector<bool>& exists) const;

  /// Sets up the deposits that follow `pending` steps. Gradients must be within `limit`.
  void prepare(std::int64_t pending, double limit);

  /// With ranks: what deposits would do with gradients of zero.
  void deposit_nothing() const;

  /// With ranks: makes all sums zero.
  void clear() const;

  /// Calls `deposit`, while another thread adds each bucket up over the ranks as soon as it is
  /// full. That is completed even if `deposit` throws. Gives the seconds that it took after
  /// `deposit`.
  double exchange(const std::function<void()>& deposit) const;

  /// One variable's sum after `pending` steps, in the shape that it is stored in.
  [[nodiscard]] Tensor sum_of(std::size_t variable, std::int64_t pending) const;

 private:
  struct Place {
    std::size_t bucket;
    std::int64_t offset;
    Shape shape;
  };

  Ranks* ranks_;
  int accumulate_;
  double room_;  ///< What one deposit may add.
  std::vector<Place> places_;
  std::array<std::vector<Tensor>, 2> sets_;  ///< The last step before an update writes the first.
  std::size_t turn_ = 0;                     ///< The set that the next deposits write.
  bool keeps_ = false;
  Tensor controls_;  ///< On the host: all of `DepositControls` but the weight.
  Tensor flags_;     ///< One for each bucket that is full.
};

}  // namespace syclone::train
