// Where gradients are added up, over steps and over ranks, before an update.
#pragma once

#include <functional>
#include <vector>

#include "train/program.hpp"
#include "train/ranks.hpp"
#include "train/variables.hpp"

namespace syclone::train {

/// The variables' gradients lie side by side in a few long vectors, in the order in which a
/// backward pass finishes them.
class Buckets {
 public:
  /// With `ranks` they lie where both the device and MPI reach them.
  Buckets(Device& device, const std::vector<Variable>& variables, DType dtype, Ranks* ranks);

  /// Appends the adding of `gradients` times `count`. Gives `report`, once that is done.
  ir::Value append_deposits(Program& program, const ir::Values& gradients, ir::Value count,
                            ir::Value report) const;

  /// The sums, as values of `program`. Null where `exists` is false.
  [[nodiscard]] ir::Values read(Program& program, const std::vector<bool>& exists) const;

  /// Whether the next deposits replace the sums.
  void start_anew(bool anew) const;

  /// What deposits would do with gradients of zero.
  void deposit_nothing() const;

  /// Calls `deposit`, while another thread adds each bucket up over the ranks as soon as it is
  /// full. That is completed even if `deposit` throws. Gives the seconds that it took after
  /// `deposit`.
  double exchange(const std::function<void()>& deposit) const;

  /// One variable's sum, in the shape that it is stored in.
  [[nodiscard]] Tensor sum_of(std::size_t variable) const;

 private:
  struct Place {
    std::size_t bucket;
    std::int64_t offset;
    Shape shape;
  };

  Ranks* ranks_;
  std::vector<Place> places_;
  std::vector<Tensor> buckets_;
  Tensor keeps_;  ///< A scalar on the host.
  Tensor flags_;  ///< One for each bucket that is full.
};

}  // namespace syclone::train
