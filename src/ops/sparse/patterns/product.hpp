// The symbolic product of two sparse matrices.
#pragma once

#include "ops/sparse/patterns/schedule.hpp"
#include "ops/sparse/patterns/selection.hpp"

namespace syclone::sparse {

/// The entries of left times right, or times its transpose, that `result` has. With both forms, a
/// product's gradients are products of just as many terms.
class Product {
 public:
  /// For each of the result's entries, the pairs of the factors' entries that it sums.
  struct Terms {
    Tensor offsets;
    Tensor left;
    Tensor right;
  };

  Product(Pattern left, Pattern right, bool transposes, Pattern result,
          std::vector<std::int64_t> work)
      : left(std::move(left)),
        right(std::move(right)),
        transposes(transposes),
        result(std::move(result)),
        work_(std::move(work)) {}

  /// The whole product. Throws `Error` if the shapes do not fit, or past the limit of entries.
  static std::shared_ptr<const Product> whole(const Pattern& left, const Pattern& right);

  static std::shared_ptr<const Product> part(const Pattern& left, const Pattern& right,
                                             bool transposes, const Pattern& result);

  /// For each row and one more, how many of the right factor's entries the rows before it read.
  [[nodiscard]] const std::vector<std::int64_t>& work() const { return work_; }

  /// Of its rows, for tasks that each have a dense row to work in.
  [[nodiscard]] Ranges ranges() const;

  /// Throws `Error` past the limit of a tensor's size.
  [[nodiscard]] const Terms& terms() const;

  /// Of the terms.
  [[nodiscard]] const Schedule& schedule(const BlockLimits& limits) const;

  [[nodiscard]] const Derived& turned_right() const;

  Pattern left;
  Pattern right;
  bool transposes;
  Pattern result;

 private:
  template <class Visit>
  void for_each_term(const Visit& visit) const;

  std::vector<std::int64_t> work_;
  mutable Memo memo_;
};

}  // namespace syclone::sparse
