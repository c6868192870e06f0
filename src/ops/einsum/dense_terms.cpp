#include "ops/einsum/terms.hpp"

namespace syclone::ops::contraction {

Term simplify_dense(Term term, const Labels& needed) {
  auto& [value, labels, pattern] = term;
  for (auto position = std::ssize(labels); position-- > 0;) {
    const auto first = static_cast<std::int64_t>(labels.find(labels[position]));
    if (first != position) {
      value =
          keep_if(equal(positions_along(value, first), positions_along(value, position)), value);
    }
    if (first != position || !has(needed, labels[position])) {
      value = sum(value, {position});
      labels.erase(position, 1);
    }
  }
  return term;
}

Term contract_dense(const Term& a, const Term& b, const Labels& needed) {
  const Labels batch = common(common(a.labels, b.labels), needed);
  const Labels depth = without(common(a.labels, b.labels), needed);
  const Labels rows = without(a.labels, b.labels);
  const Labels columns = without(b.labels, a.labels);
  const std::int64_t lead = std::ssize(batch);
  const auto as_matrices = [&](Value x, std::int64_t inner) {
    return merge(merge(x, lead + inner, x.rank()), lead, lead + inner);
  };
  const Value left = arranged(a, batch + rows + depth);
  const Value right = arranged(b, batch + depth + columns);
  const Value product =
      matmul(as_matrices(left, std::ssize(rows)), as_matrices(right, std::ssize(depth)));
  if (rows.size() == 1 && columns.size() == 1) return {product, batch + rows + columns};
  return {reshape_to(product,
                     {shape_of(product, 0, lead), shape_of(left, lead, lead + std::ssize(rows)),
                      shape_of(right, lead + std::ssize(depth), right.rank())}),
          batch + rows + columns};
}

}  // namespace syclone::ops::contraction
