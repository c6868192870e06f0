// The steps of an einsum. Each takes the letters that later ones need, and may sum over the rest.
#pragma once

#include "ops/einsum/labels.hpp"
#include "ops/sparse/sparse.hpp"

namespace syclone::ops::contraction {

/// A tensor with a letter for each axis.
struct Term {
  [[nodiscard]] ir::Dim size_of(char label) const {
    const std::size_t axis = labels.find(label);
    return pattern ? ir::Dim(pattern->shape()[axis]) : value.shape()[axis];
  }

  Value value;  ///< Of a sparse one, the vector of its entries.
  Labels labels;
  std::optional<Pattern> pattern{};
};

/// A dense term with its axes in this order.
inline Value arranged(const Term& term, const Labels& order) {
  return transpose(term.value, axes_of(order, term.labels));
}

/// Takes a dense term's diagonals, and sums over its letters that are not `needed`.
Term simplify_dense(Term term, const Labels& needed);

/// Of two simplified terms.
Term contract_dense(const Term& a, const Term& b, const Labels& needed);

/// Keeps the entries whose coordinates agree wherever a letter is repeated.
Term take_diagonals(const Term& sparse);

/// Has just these letters, in this order. With none, it is a dense scalar.
Term reduce_to(const Term& sparse, const Labels& labels);

Term contract_sparse(const Term& a, const Term& b, const Labels& needed);

/// Multiplies a sparse term by dense ones that have the same letters beyond its own. If all of
/// those are needed, the result is dense unless it `stays_sparse`.
Term contract_mixed(const Term& sparse, const std::vector<Term>& factors, const Labels& needed,
                    bool stays_sparse);

}  // namespace syclone::ops::contraction
