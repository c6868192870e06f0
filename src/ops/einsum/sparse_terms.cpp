// Each step merges a sparse term's axes into those of a matrix, or into one for each dense factor.
// What it works out from the patterns is shared with other graphs, for as long as an op holds it.
#include "ops/einsum/terms.hpp"
#include "ops/sparse/factors.hpp"
#include "ops/sparse/patterns/coordinates.hpp"

namespace syclone::ops::contraction {
namespace {

using sparse::Coordinate;
using sparse::Coordinates;
using sparse::Memo;

const Pattern& pattern_of(const Term& term) { return term.pattern.value(); }

Coordinates along(const Term& term, const Labels& labels) {
  return sparse::coordinates_of(pattern_of(term), axes_of(labels, term.labels));
}

Coordinate flat_along(const Term& term, const Labels& labels) {
  return sparse::flatten(along(term, labels), pattern_of(term).size());
}

/// A key that does not depend on which letters an equation has.
std::string key_of(const Term& term, const std::vector<Labels>& groups) {
  std::string key;
  for (const Labels& group : groups) key += text(axes_of(group, term.labels));
  return key;
}

/// The term's entries under other coordinates, which are often its own.
Assembly rearrange(const Term& term, const Coordinates& coordinates) {
  const Pattern& own = pattern_of(term);
  const auto is_same = [](const Coordinate& a, const Coordinate& b) {
    return a.extent == b.extent && a.numbers.data() == b.numbers.data();
  };
  if (std::ranges::equal(coordinates, sparse::coordinates_of(own), is_same))
    return {own, std::nullopt};
  return assemble(coordinates);
}

/// An `Assembly` that keeps `owner` alive.
std::shared_ptr<const Assembly> part_of(const std::shared_ptr<const void>& owner,
                                        const Assembly& assembly) {
  return {owner, &assembly};
}

Value holding(const std::shared_ptr<const void>& analysis, Value values, const Pattern& pattern) {
  return sum_selected({{sparse::Selection(pattern.size()), values}}, analysis);
}

/// Takes a value for each entry of `term` with each element of the axes `block` of `like`.
Term with_block(const Term& term, const Term& like, const Labels& block, Value values) {
  if (block.empty()) return {flatten(values), term.labels, term.pattern};
  Shape sizes;
  for (const char label : block) {
    require(like.size_of(label).is_constant(), "the axis '", Labels(1, label),
            "' becomes part of a sparse tensor, and so needs a fixed size");
    sizes.push_back(like.size_of(label).value());
  }
  const auto pattern = Memo::shared(pattern_of(term), concat("with blocks of ", sizes),
                                    [&] { return sparse::expand(pattern_of(term), sizes); });
  return {holding(pattern, flatten(values), *pattern), term.labels + block, *pattern};
}

/// Dense terms as matrices whose columns are `free`, and the letters of each one's rows.
struct Tables {
  Tables(const std::vector<Term>& factors, const Labels& free) {
    for (const Term& factor : factors) {
      const Labels& own = rows.emplace_back(without(factor.labels, free));
      const Value x = arranged(factor, own + free);
      values.push_back(merge(merge(x, std::ssize(own), x.rank()), 0, std::ssize(own)));
    }
  }

  /// Appends the row of each table that the entries of `term` name.
  [[nodiscard]] Coordinates named_by(const Term& term, Coordinates first = {}) const {
    for (const Labels& labels : rows) first.push_back(flat_along(term, labels));
    return first;
  }

  Values values;
  std::vector<Labels> rows;
};

/// Scales each entry by the product of the factors, summed over `free`.
Term scale_entries(const Term& term, const std::vector<Term>& factors, const Labels& free) {
  const Tables tables(factors, free);
  const auto links = Memo::shared(pattern_of(term), "links " + key_of(term, tables.rows),
                                  [&] { return rearrange(term, tables.named_by(term)); });
  return {term.value * spread_entries(links, sample_factors(links->pattern, tables.values)),
          term.labels, term.pattern};
}

/// The entries with a first coordinate for the row of the result, and one for each factor's.
struct Unfolding {
  Assembly links;
  std::optional<Pattern> fibres;  ///< The result's rows, if they are only those that have entries.
};

Unfolding unfold(const Term& term, const Labels& kept, const Tables& tables, bool stays_sparse) {
  if (!stays_sparse)
    return {rearrange(term, tables.named_by(term, {flat_along(term, kept)})), std::nullopt};
  const Assembly fibres = rearrange(term, along(term, kept));
  return {assemble(tables.named_by(term, {sparse::find_owners(fibres)})), fibres.pattern};
}

/// Two sparse terms as matrices whose product holds theirs. Letters that both have and that are
/// kept number the rows, the columns and the inner axis, which makes both block diagonal.
struct MatrixPair {
  MatrixPair(const Term& a, const Term& b, const Labels& needed) {
    const std::int32_t left_size = pattern_of(a).size();
    const std::int32_t right_size = pattern_of(b).size();
    const Labels shared = common(a.labels, b.labels);
    const Coordinate inner = number_densely(concatenate(along(a, shared), along(b, shared)),
                                            to_int32(std::int64_t{left_size} + right_size));
    rows = number_densely(along(a, common(a.labels, needed)), left_size);
    columns = number_densely(along(b, common(b.labels, needed)), right_size);
    matrices = {
        as_matrix(
            sparse::assemble({rows, {inner.extent, sparse::part_of(inner.numbers, 0, left_size)}})),
        as_matrix(sparse::assemble(
            {{inner.extent, sparse::part_of(inner.numbers, left_size, right_size)}, columns}))};
  }

  static Assembly as_matrix(const Assembly& listed) {
    return {listed.pattern.compressed(), listed.sources};
  }

  Coordinate rows;
  Coordinate columns;
  std::vector<Assembly> matrices;
};

/// The coordinates along `labels` that each of `numbers` stands for under `numbering`.
Coordinates decode(const Term& term, const Labels& labels, const Coordinate& numbering,
                   const Tensor& numbers) {
  const sparse::IndexArray examples(numbering.extent);
  for (std::int32_t entry = 0; const std::int32_t number : sparse::span_of(numbering.numbers))
    examples[number] = entry++;
  return take(along(term, labels), sparse::take({{0, examples.tensor}}, numbers).front().numbers);
}

}  // namespace

Term take_diagonals(const Term& sparse) {
  const Labels labels = united(sparse.labels, "");
  if (labels == sparse.labels) return sparse;
  const Pattern& pattern = pattern_of(sparse);
  const auto kept = Memo::shared(pattern, "diagonal " + key_of(sparse, {sparse.labels}), [&] {
    const Coordinates own = sparse::coordinates_of(pattern);
    const Coordinates firsts = along(sparse, sparse.labels);
    const auto agrees = [&](std::int32_t entry) {
      const auto at_entry = [&](const Coordinate& each) {
        return each.numbers.data<std::int32_t>()[entry];
      };
      return std::ranges::equal(own, firsts, {}, at_entry, at_entry);
    };
    const Tensor places = sparse::find_all(pattern.size(), agrees).tensor;
    return sparse::Derived{list_entries(take(along(sparse, labels), places)),
                           {{places, pattern.size()}}};
  });
  return {take(kept, sparse.value).values, labels, kept->pattern};
}

Term reduce_to(const Term& sparse, const Labels& labels) {
  if (labels == sparse.labels) return sparse;
  if (labels.empty()) return {sum(sparse.value, {0}), ""};
  const auto assembly = Memo::shared(pattern_of(sparse), "axes " + key_of(sparse, {labels}),
                                     [&] { return assemble(along(sparse, labels)); });
  return {gather_entries(assembly, sparse.value).values, labels, assembly->pattern};
}

Term contract_sparse(const Term& a, const Term& b, const Labels& needed) {
  const Labels rows = common(a.labels, needed);
  const Labels columns = without(common(b.labels, needed), rows);
  const std::string key = concat(" with ", pattern_of(b).id(), axes_of(b.labels, a.labels),
                                 key_of(a, {rows}), key_of(b, {columns}));
  const auto pair =
      Memo::shared(pattern_of(a), "matrices" + key, [&] { return MatrixPair(a, b, needed); });
  const Sparse product = multiply(gather_entries(part_of(pair, pair->matrices[0]), a.value),
                                  gather_entries(part_of(pair, pair->matrices[1]), b.value));
  if (rows.empty() && columns.empty()) return {sum(product.values, {0}), ""};
  const auto pattern = Memo::shared(pattern_of(a), "product" + key, [&] {
    Coordinates all = decode(a, rows, pair->rows, product.pattern.coordinates(0));
    std::ranges::copy(decode(b, columns, pair->columns, product.pattern.indices()),
                      std::back_inserter(all));
    return list_entries(all);
  });
  return {holding(pattern, product.values, *pattern), rows + columns, *pattern};
}

Term contract_mixed(const Term& sparse, const std::vector<Term>& factors, const Labels& needed,
                    bool stays_sparse) {
  const Term& first = factors.front();
  const Labels free = without(first.labels, sparse.labels);
  const Labels block = common(needed, free);
  if (block.size() < free.size()) {
    const Value x = arranged(first, block + without(first.labels, block));
    const Value repeated =
        expand(unsqueeze(sparse.value, {1}),
               list_of(x.graph(), {1, extent(merge(x, 0, std::ssize(block)), 0)}));
    return scale_entries(with_block(sparse, first, block, repeated), factors, without(free, block));
  }
  const Labels kept = common(needed, sparse.labels);
  const Tables tables(factors, block);
  const std::string key =
      concat("unfolded ", stays_sparse, key_of(sparse, {kept}), key_of(sparse, tables.rows));
  const auto unfolding = Memo::shared(pattern_of(sparse), key,
                                      [&] { return unfold(sparse, kept, tables, stays_sparse); });
  const Value sums = multiply_factors(
      gather_entries(part_of(unfolding, unfolding->links), sparse.value), tables.values);
  if (stays_sparse) return with_block({{}, kept, unfolding->fibres}, first, block, sums);
  const Value model = arranged(first, tables.rows.front() + block);
  const Value sizes = shape_of(model, model.rank() - std::ssize(block), model.rank());
  return {kept.empty() ? reshape(sums, sizes) : reshape_to(sums, {extent(sums, 0), sizes}),
          kept + block};
}

}  // namespace syclone::ops::contraction
