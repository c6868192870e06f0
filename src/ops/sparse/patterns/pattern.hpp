// Reading and making patterns, and remembering what follows from them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "core/fork.hpp"
#include "core/shape.hpp"
#include "ops/sparse/patterns/parallel.hpp"
#include "syclone/pattern.hpp"

namespace syclone::sparse {

using Indices = std::vector<std::int32_t>;
using IndexSpan = std::span<const std::int32_t>;

inline IndexSpan span_of(const Tensor& indices) {
  return {indices.data<const std::int32_t>(), static_cast<std::size_t>(indices.size())};
}

/// An int32 vector with the bytes of `items`.
template <class Item>
Tensor tensor_of(const std::vector<Item>& items) {
  static_assert(sizeof(Item) % sizeof(std::int32_t) == 0);
  Tensor tensor = Tensor::empty(
      DType::int32,
      {static_cast<std::int64_t>(items.size() * sizeof(Item) / sizeof(std::int32_t))});
  std::ranges::copy(items, tensor.data<Item>());
  return tensor;
}

/// A pattern's arrays, for loops.
struct Rows {
  explicit Rows(const Pattern& pattern)
      : count(pattern.rows()),
        offsets(span_of(pattern.offsets())),
        indices(span_of(pattern.indices())) {}

  [[nodiscard]] std::int32_t length(std::int32_t row) const {
    return offsets[row + 1] - offsets[row];
  }
  IndexSpan operator[](std::int32_t row) const {
    return indices.subspan(offsets[row], length(row));
  }

  /// Calls `visit(row, column, entry)` in the entries' order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (std::int32_t row = 0; row < count; ++row) {
      for (std::int32_t entry = offsets[row]; entry < offsets[row + 1]; ++entry)
        visit(row, indices[entry], entry);
    }
  }

  [[nodiscard]] Ranges ranges() const { return Ranges::of_rows(offsets); }

  /// The same as `for_each`, with rows on several threads.
  template <class Visit>
  void for_each_in_parallel(const Visit& visit) const {
    ranges().for_each([&](std::int32_t row) {
      for (std::int32_t entry = offsets[row], end = offsets[row + 1]; entry < end; ++entry)
        visit(row, indices[entry], entry);
    });
  }

  std::int32_t count;
  IndexSpan offsets;
  IndexSpan indices;
};

struct Matrix {
  Pattern pattern;
  Tensor values;
};

/// Work on patterns alone, done once. Two threads that ask at once may both do it.
class Memo {
 public:
  /// What a pattern is made of: offsets and indices, or else the coordinates along each axis.
  struct Arrays {
    Shape shape;
    bool is_compressed;
    std::vector<Tensor> indices;
  };

  /// The one pattern with these arrays, which must be valid and in order, and never change.
  static Pattern intern(Arrays arrays);
  static Pattern intern(std::int64_t columns, const Tensor& offsets, const Tensor& indices) {
    return intern({{offsets.size() - 1, columns}, true, {offsets, indices}});
  }

  /// That pattern if it exists already. The arrays may be any dense tensors.
  static std::optional<Pattern> find(const Arrays& arrays);

  /// What `make` gave for `key`. It lives as long as the memo.
  template <class Make>
  const auto& keep(const std::string& key, const Make& make) {
    return *get(key, make, true);
  }

  /// The same in a pattern's own memo. A result that held a pattern might keep that one alive.
  template <class Make>
  static const auto& kept(const Pattern& pattern, const std::string& key, const Make& make) {
    return of(pattern).keep(key, make);
  }

  /// The same for what holds patterns. It lives only as long as someone holds it.
  template <class Make>
  static auto shared(const Pattern& pattern, const std::string& key, const Make& make) {
    return of(pattern).get(key, make, false);
  }

 private:
  struct Entry {
    std::weak_ptr<const void> value;
    std::shared_ptr<const void> owner;
  };

  static std::optional<Pattern> find_locked(const Arrays& arrays);
  static Memo& of(const Pattern& pattern);
  std::shared_ptr<const void> look_up(const std::string& key,
                                      const std::function<std::shared_ptr<const void>()>& make,
                                      bool owns);

  template <class Make>
  std::shared_ptr<const std::invoke_result_t<Make>> get(const std::string& key, const Make& make,
                                                        bool owns) {
    using Result = const decltype(make());
    return std::static_pointer_cast<Result>(
        look_up(key, [&] { return std::shared_ptr<Result>(new Result(make())); }, owns));
  }

  Mutex mutex_;
  std::map<std::string, Entry> entries_;
};

/// The offsets of rows that have `length(row)` entries. Each range calls `make_length()` for a
/// function of its own. Throws `Error` past the limit of entries.
template <class MakeLength>
IndexArray count_rows(std::int32_t rows, const Ranges& ranges, const MakeLength& make_length) {
  IndexArray offsets(std::int64_t{rows} + 1);
  std::vector starts = ranges.collect([&](std::int32_t row, std::int32_t end) {
    std::int64_t total = 0;
    for (auto length = make_length(); row < end; ++row)
      offsets[row + 1] = to_int32(total += length(row));
    return total;
  });
  std::int64_t total = 0;
  for (std::int64_t& start : starts) total += std::exchange(start, total);
  require(total <= max_elements, "a sparse matrix is past the limit of ", max_elements, " entries");
  offsets[0] = 0;
  ranges.run([&](std::int64_t range, std::int32_t row, std::int32_t end) {
    for (const std::int32_t start = to_int32(starts[range]); row < end; ++row)
      offsets[row + 1] += start;
  });
  return offsets;
}

/// Where each of `count` numbers begins among `sorted`, and then how many those are.
Tensor find_offsets(IndexSpan sorted, std::int32_t count);

inline std::int64_t order_of(const Pattern& pattern) { return std::ssize(pattern.shape()); }

}  // namespace syclone::sparse
