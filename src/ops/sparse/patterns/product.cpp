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
  explicit ColumnSet(std::int32_t columns)
      : bits_(ceil_div(columns, word_bits)), used_(bits_.size() + 1) {}

  void fill(const Rows& left, const Rows& right, std::int32_t row) {
    if (row % rows_between_polls == 0) poll_interrupt();
    std::size_t count = 0;
    for (const std::int32_t inner : left[row]) {
      for (const std::uint32_t column : right[inner]) {
        std::uint64_t& word = bits_[column / word_bits];
        used_[count] = column / word_bits;
        count += word == 0 ? 1 : 0;
        word |= std::uint64_t{1} << column % word_bits;
      }
    }
    count_ = count;
  }

  /// Gives their number. Like the next, it leaves the set empty.
  std::int32_t count() {
    std::int32_t total = 0;
    for (const std::uint32_t index : std::span(used_).first(count_))
      total += std::popcount(std::exchange(bits_[index], 0));
    return total;
  }

  /// Writes them in order, and gives their end.
  std::int32_t* drain(std::int32_t* to) {
    constexpr std::size_t cost_of_sorting = 32;
    if (count_ * cost_of_sorting > bits_.size()) {
      count_ = 0;
      for (std::uint32_t index = 0; index < bits_.size(); ++index) {
        used_[count_] = index;
        count_ += bits_[index] != 0 ? 1 : 0;
      }
    } else {
      std::ranges::sort(std::span(used_).first(count_));
    }
    for (const std::uint32_t index : std::span(used_).first(count_)) {
      for (std::uint64_t word = std::exchange(bits_[index], 0); word != 0; word &= word - 1)
        *to++ = to_int32(index * word_bits + std::countr_zero(word));
    }
    return to;
  }

 private:
  static constexpr std::int32_t word_bits = 64;

  std::vector<std::uint64_t> bits_;
  std::vector<std::uint32_t> used_;  ///< The first `count_` are the words that have bits.
  std::size_t count_ = 0;
};

/// For each row of `walked` and one more, the entries of the rows of `read` that earlier ones name.
std::vector<std::int64_t> count_work(const Pattern& walked, const Pattern& read) {
  std::vector<std::int64_t> counts(std::size_t{1} + walked.rows());
  Rows(walked).for_each_in_parallel([&, rows = Rows(read)](auto row, auto other, auto) {
    counts[row + 1] += rows.length(other);
  });
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return counts;
}

/// Each range clears `scratch` bytes, which should be the lesser part of its work.
Ranges divide_work(const std::vector<std::int64_t>& work, std::int64_t scratch) {
  return {std::ssize(work) - 1, [&](std::int64_t row) { return work[row] + row; },
          std::max(scratch / 4, Ranges::usual_grain)};
}

/// Throws `Error` if the product has too many entries, without memory for them.
void check_size(const Rows& left, const Rows& right, std::int32_t columns, const Ranges& ranges) {
  // Each row has at least the entries of its longest part, which refuses a hub's square at once.
  std::int64_t least = 0;
  for (std::int32_t row = 0; row < left.count; ++row) {
    std::int32_t longest = 0;
    for (const std::int32_t inner : left[row]) longest = std::max(longest, right.length(inner));
    least += longest;
  }
  require(least <= max_elements, "the product has at least ", least,
          " entries, which is past the limit of ", max_elements);
  count_rows(left.count, ranges, [&] {
    return [&, set = ColumnSet(columns)](std::int32_t row) mutable {
      set.fill(left, right, row);
      return set.count();
    };
  });
}

/// Each range lists its columns apart, since copying them costs less than counting them first.
Pattern multiply(const Pattern& a, const Pattern& b, const std::vector<std::int64_t>& work) {
  const Rows left(a);
  const Rows right(b);
  const Ranges ranges = divide_work(work, b.columns());
  if (work.back() > max_elements) check_size(left, right, b.columns(), ranges);
  const IndexArray lengths(left.count);
  std::vector parts = ranges.collect([&](std::int32_t row, std::int32_t end) {
    const std::int64_t most =
        std::min(work[end] - work[row], std::int64_t{end - row} * b.columns());
    const IndexArray part(std::min<std::int64_t>(most, max_elements));
    std::int32_t* next = part.data;
    for (ColumnSet columns(b.columns()); row < end; ++row) {
      columns.fill(left, right, row);
      const std::int32_t* const first = std::exchange(next, columns.drain(next));
      lengths[row] = to_int32(next - first);
    }
    return part;
  });
  const IndexArray offsets = count_rows(
      left.count, ranges, [&] { return [&](std::int32_t row) { return lengths[row]; }; });
  const IndexArray indices(offsets[left.count]);
  ranges.run([&](std::int64_t range, std::int32_t row, std::int32_t end) {
    const IndexArray part = std::move(parts[range]);
    std::copy_n(part.data, offsets[end] - offsets[row], indices.data + offsets[row]);
  });
  return Memo::intern(b.columns(), offsets.tensor, indices.tensor);
}

}  // namespace

std::shared_ptr<const Product> Product::whole(const Pattern& left, const Pattern& right) {
  require(left.columns() == right.rows(), "cannot multiply the shape ", left.shape(), " by ",
          right.shape());
  return Memo::shared(left, concat("times ", right.id()), [&] {
    std::vector<std::int64_t> work = count_work(left, right);
    const Pattern result = multiply(left, right, work);
    return Product(left, right, false, result, std::move(work));
  });
}

std::shared_ptr<const Product> Product::part(const Pattern& left, const Pattern& right,
                                             bool transposes, const Pattern& result) {
  return Memo::shared(
      left, concat("times ", right.id(), transposes ? "' on " : " on ", result.id()), [&] {
        return Product(left, right, transposes, result,
                       count_work(transposes ? result : left, right));
      });
}

Ranges Product::ranges() const {
  return divide_work(work_, right.columns() * std::int64_t{sizeof(double)});
}

/// Calls `visit` with the entries of the result, the left factor and the right one. Rows run on
/// several threads.
template <class Visit>
void Product::for_each_term(const Visit& visit) const {
  // One pattern's row names rows of the right factor, whose columns are looked up in the other's.
  const Rows walked(transposes ? result : left);
  const Rows searched(transposes ? left : result);
  const Rows read(right);
  ranges().run([&](std::int64_t, std::int32_t row, std::int32_t end) {
    for (Indices entry_at(right.columns(), -1); row < end; ++row) {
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
  });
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
