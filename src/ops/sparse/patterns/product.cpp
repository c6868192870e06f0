#include "ops/sparse/patterns/product.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/interrupt.hpp"

namespace syclone::sparse {
namespace {

constexpr std::int32_t rows_between_polls = 1024;

/// The columns of one row of a product, as a bit each.
class ColumnSet {
 public:
  explicit ColumnSet(std::int32_t columns) : bits_(ceil_div(columns, word_bits)) {}

  void insert(std::int32_t column) {
    std::uint64_t& word = bits_[column / word_bits];
    if (word == 0) used_.push_back(column / word_bits);
    word |= std::uint64_t{1} << column % word_bits;
  }

  /// Writes them in order, and leaves the set empty.
  void drain(PatternWriter& writer) {
    constexpr std::size_t cost_of_sorting = 32;
    if (used_.size() * cost_of_sorting > bits_.size()) {
      used_.resize(bits_.size());
      std::iota(used_.begin(), used_.end(), 0);
    } else {
      std::ranges::sort(used_);
    }
    for (const std::int32_t index : used_) {
      for (std::uint64_t& word = bits_[index]; word != 0; word &= word - 1)
        writer.add(index * word_bits + std::countr_zero(word));
    }
    used_.clear();
  }

 private:
  static constexpr std::int32_t word_bits = 64;

  std::vector<std::uint64_t> bits_;
  Indices used_;
};

Pattern multiply(const Pattern& a, const Pattern& b) {
  const Rows left(a);
  const Rows right(b);
  // Each row has at least the entries of its longest part, which refuses a hub's square at once.
  std::int64_t least = 0;
  for (std::int32_t row = 0; row < left.count; ++row) {
    std::int32_t longest = 0;
    for (const std::int32_t inner : left[row]) longest = std::max(longest, right.length(inner));
    least += longest;
  }
  require(least <= max_elements, "the product has at least ", least,
          " entries, which is past the limit of ", max_elements);

  PatternWriter writer;
  ColumnSet columns(b.columns());
  for (std::int32_t row = 0; row < left.count; ++row) {
    for (const std::int32_t inner : left[row]) {
      for (const std::int32_t column : right[inner]) columns.insert(column);
    }
    columns.drain(writer);
    writer.end_row();
    if (row % rows_between_polls == 0) poll_interrupt();
  }
  return writer.finish(b.columns());
}

}  // namespace

std::shared_ptr<const Product> Product::whole(const Pattern& left, const Pattern& right) {
  require(left.columns() == right.rows(), "cannot multiply the shape ", shape_of(left), " by ",
          shape_of(right));
  return Memo::shared(left, concat("times ", right.id()),
                      [&] { return Product(left, right, false, multiply(left, right)); });
}

std::shared_ptr<const Product> Product::part(const Pattern& left, const Pattern& right,
                                             bool transposes, const Pattern& result) {
  return Memo::shared(left,
                      concat("times ", right.id(), transposes ? "' on " : " on ", result.id()),
                      [&] { return Product(left, right, transposes, result); });
}

const std::vector<std::int64_t>& Product::work() const {
  return memo_.keep("work", [&] {
    const Rows read(right);
    std::vector<std::int64_t> counts(std::size_t{1} + result.rows());
    Rows(transposes ? result : left).for_each([&](auto row, auto other, auto) {
      counts[row + 1] += read.length(other);
    });
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
    return counts;
  });
}

/// Calls `visit` with the entries of the result, the left factor and the right one.
template <class Visit>
void Product::for_each_term(const Visit& visit) const {
  // One pattern's row names rows of the right factor, whose columns are looked up in the other's.
  const Rows walked(transposes ? result : left);
  const Rows searched(transposes ? left : result);
  const Rows read(right);
  Indices entry_at(right.columns(), -1);
  for (std::int32_t row = 0; row < walked.count; ++row) {
    const std::int32_t first = searched.offsets[row];
    for (std::int32_t entry = first; const std::int32_t column : searched[row])
      entry_at[column] = entry++;
    for (std::int32_t entry = walked.offsets[row]; entry < walked.offsets[row + 1]; ++entry) {
      const std::int32_t other = walked.indices[entry];
      for (std::int32_t at = read.offsets[other]; at < read.offsets[other + 1]; ++at) {
        if (const std::int32_t found = entry_at[read.indices[at]]; found >= first)
          visit(transposes ? entry : found, transposes ? found : entry, at);
      }
    }
  }
}

const Product::Terms& Product::terms() const {
  return memo_.keep("terms", [&] {
    require(work().back() <= max_elements, "the product has ", work().back(),
            " terms, which is past the limit of ", max_elements);
    Indices next(std::size_t{1} + result.size());
    for_each_term([&](auto entry, auto, auto) { ++next[entry + 1]; });
    std::partial_sum(next.begin(), next.end(), next.begin());
    Terms listed{tensor_of(next), Tensor::empty(DType::int32, {next.back()}),
                 Tensor::empty(DType::int32, {next.back()})};
    for_each_term([&, lefts = listed.left.data<std::int32_t>(),
                   rights = listed.right.data<std::int32_t>()](auto entry, auto a, auto b) {
      lefts[next[entry]] = a;
      rights[next[entry]++] = b;
    });
    return listed;
  });
}

const Schedule& Product::schedule(const BlockLimits& limits) const {
  return memo_.keep(to_string(limits), [&] { return Schedule(span_of(terms().offsets), limits); });
}

const Derived& Product::turned_right() const {
  return *memo_.keep("turned", [&] { return transposed(right); });
}

}  // namespace syclone::sparse
