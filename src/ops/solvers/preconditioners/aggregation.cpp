#include "ops/solvers/preconditioners/aggregation.hpp"

#include <cmath>
#include <numeric>

#include "ops/kernels/math.hpp"

namespace syclone::sparse {
namespace {

Array<double> find_weights(const HostMatrix& a) {
  const Rows rows(a.pattern);
  return tabulate(rows.count, [&](std::int32_t row) {
    double sum = 0;
    double sign = 1;
    for (std::int32_t entry = rows.offsets[row]; entry < rows.offsets[row + 1]; ++entry) {
      sum += std::abs(a.values[entry]);
      if (rows.indices[entry] == row && a.values[entry] < 0) sign = -1;
    }
    return sum > 0 ? sign / sum : 0;
  });
}

/// By a few steps of power iteration, which come a little short.
double estimate_radius(const HostMatrix& a, const Array<double>& weights) {
  constexpr int steps = 6;
  constexpr double margin = 1.1;
  const Rows rows(a.pattern);
  const Ranges ranges = rows.ranges();
  Array<double> x = tabulate(rows.count, [](std::int32_t row) {
    return static_cast<double>(static_cast<std::int64_t>(split_mix(0, row)));
  });
  Array<double> y(rows.count);
  double ratio = 0;
  for (int step = 0; step < steps && ratio * margin < 1; ++step, std::swap(x, y)) {
    double before = 0;
    double after = 0;
    for (const auto& [old_part, new_part] : ranges.collect([&](std::int32_t row, std::int32_t end) {
           std::pair<double, double> squares;
           for (; row < end; ++row) {
             double sum = 0;
             for (std::int32_t entry = rows.offsets[row]; entry < rows.offsets[row + 1]; ++entry)
               sum += a.values[entry] * x[rows.indices[entry]];
             y[row] = sum *= weights[row];
             squares.first += x[row] * x[row];
             squares.second += sum * sum;
           }
           return squares;
         })) {
      before += old_part;
      after += new_part;
    }
    ratio = std::sqrt(after / before);
  }
  return ratio > 0 ? std::min(ratio * margin, 1.0) : 1;
}

/// Tells the dependences that matter, whatever the units of the unknowns are.
class Strength {
 public:
  Strength(const Level& level, double share)
      : level_(level),
        rows_(level.matrix.pattern),
        scales_(
            tabulate(rows_.count,
                     [&](std::int32_t row) { return std::sqrt(std::abs(level.weights[row])); })),
        bounds_(tabulate(rows_.count, [&](std::int32_t row) {
          double largest = 0;
          for (std::int32_t entry = rows_.offsets[row]; entry < rows_.offsets[row + 1]; ++entry)
            largest = std::max(largest, of(row, entry));
          return share * largest;
        })) {}

  [[nodiscard]] bool is_alike(std::int32_t row, std::int32_t column) const {
    return level_.kinds.empty() || level_.kinds[row] == level_.kinds[column];
  }

  [[nodiscard]] double of(std::int32_t row, std::int32_t entry) const {
    const std::int32_t column = rows_.indices[entry];
    return column != row && is_alike(row, column)
               ? std::abs(level_.matrix.values[entry]) * scales_[column]
               : 0;
  }

  [[nodiscard]] bool is_strong(std::int32_t row, std::int32_t entry) const {
    return of(row, entry) > bounds_[row];
  }

 private:
  const Level& level_;
  Rows rows_;
  Array<double> scales_;
  Array<double> bounds_;
};

struct Aggregates {
  IndexArray of_row;  ///< -1 for an unknown that depends on no other.
  Indices roots;
};

/// An unknown whose strong neighbours are all free founds an aggregate with them. The others join
/// that of their strongest neighbour.
Aggregates aggregate(const Rows& rows, const Strength& strength) {
  const IndexArray founded = tabulate(rows.count, [](std::int32_t) { return -1; });
  Indices roots;
  for (std::int32_t row = 0; row < rows.count; ++row) {
    bool is_free = founded[row] < 0;
    bool has_neighbours = false;
    for (std::int32_t entry = rows.offsets[row]; is_free && entry < rows.offsets[row + 1];
         ++entry) {
      if (!strength.is_strong(row, entry)) continue;
      has_neighbours = true;
      is_free = founded[rows.indices[entry]] < 0;
    }
    if (!is_free || !has_neighbours) continue;
    founded[row] = to_int32(std::ssize(roots));
    roots.push_back(row);
    for (std::int32_t entry = rows.offsets[row]; entry < rows.offsets[row + 1]; ++entry) {
      if (strength.is_strong(row, entry)) founded[rows.indices[entry]] = founded[row];
    }
  }
  const auto join = [&](std::int32_t row) {
    std::int32_t best = founded[row];
    double strongest = 0;
    for (std::int32_t entry = rows.offsets[row]; founded[row] < 0 && entry < rows.offsets[row + 1];
         ++entry) {
      const std::int32_t other = founded[rows.indices[entry]];
      if (other < 0 || strength.of(row, entry) <= strongest) continue;
      strongest = strength.of(row, entry);
      best = other;
    }
    return best;
  };
  return {tabulate(rows.count, join), roots};
}

/// A step of Jacobi's method in which weak dependences count as the diagonal's. That keeps the
/// prolongator sparse, and a constant a constant.
HostMatrix prolongator_smoother(const Level& level, const Strength& strength) {
  const HostMatrix& a = level.matrix;
  const Rows rows(a.pattern);
  const Ranges ranges = rows.ranges();
  const IndexArray offsets = count_rows(rows.count, ranges, [&] {
    return [&](std::int32_t row) {
      std::int32_t count = 1;
      for (std::int32_t entry = rows.offsets[row]; entry < rows.offsets[row + 1]; ++entry)
        count += strength.is_strong(row, entry) ? 1 : 0;
      return count;
    };
  });
  const IndexArray indices(offsets[rows.count]);
  const Array<double> values(offsets[rows.count]);
  ranges.for_each([&](std::int32_t row) {
    const double factor = -4 / (3 * level.radius) * level.weights[row];
    double diagonal = 1;
    std::int32_t next = offsets[row];
    std::int32_t diagonal_at = -1;
    for (std::int32_t entry = rows.offsets[row]; entry < rows.offsets[row + 1]; ++entry) {
      const std::int32_t column = rows.indices[entry];
      if (column >= row && diagonal_at < 0) diagonal_at = next++;
      if (strength.is_strong(row, entry)) {
        indices[next] = column;
        values[next++] = factor * a.values[entry];
      } else if (strength.is_alike(row, column)) {
        diagonal += factor * a.values[entry];
      }
    }
    if (diagonal_at < 0) diagonal_at = next;
    indices[diagonal_at] = row;
    values[diagonal_at] = diagonal;
  });
  return {Memo::intern(rows.count, offsets.tensor, indices.tensor), values};
}

/// Whether the coarse matrix could be far denser than the fine one, as around a graph's hubs.
bool would_fill(const Pattern& matrix, const Pattern& prolongator) {
  constexpr double max_terms_per_entry = 200;
  const Rows rows(matrix);
  const Rows spread(prolongator);
  const std::vector terms = rows.ranges().collect([&](std::int32_t row, std::int32_t end) {
    double sum = 0;
    for (; row < end; ++row) {
      std::int64_t reached = 0;
      for (const std::int32_t column : rows[row]) reached += spread.length(column);
      sum += static_cast<double>(reached) * spread.length(row);
    }
    return sum;
  });
  return std::accumulate(terms.begin(), terms.end(), 0.0) > max_terms_per_entry * matrix.size();
}

}  // namespace

Level::Level(const HostMatrix& matrix, Indices kinds)
    : matrix(matrix),
      kinds(std::move(kinds)),
      weights(find_weights(matrix)),
      radius(estimate_radius(matrix, weights)) {}

std::optional<Coarsening> coarsen(const Level& level, double strength) {
  const Strength dependences(level, strength);
  const auto [of_row, roots] = aggregate(Rows(level.matrix.pattern), dependences);
  if (roots.empty()) return std::nullopt;
  const HostMatrix tentative = to_selector(of_row, to_int32(std::ssize(roots)));
  HostMatrix prolongator = prolongator_smoother(level, dependences) * tentative;
  if (would_fill(level.matrix.pattern, prolongator.pattern)) prolongator = tentative;
  const HostMatrix restrictor = transpose(prolongator);
  Indices kinds;
  for (std::size_t index = 0; !level.kinds.empty() && index < roots.size(); ++index)
    kinds.push_back(level.kinds[roots[index]]);
  return Coarsening{
      prolongator, restrictor, {restrictor * (level.matrix * prolongator), std::move(kinds)}};
}

}  // namespace syclone::sparse
