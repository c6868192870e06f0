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
  /// The one pattern with these arrays, which must be valid and in order, and never change.
  static Pattern intern(std::int32_t columns, const Tensor& offsets, const Tensor& indices);

  /// That pattern if it exists already. The arrays may be any int32 vectors.
  static std::optional<Pattern> find(std::int64_t columns, const Tensor& offsets,
                                     const Tensor& indices);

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

  static std::optional<Pattern> find_locked(std::int64_t columns, const Tensor& offsets,
                                            const Tensor& indices);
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

/// Builds a pattern row by row, in rising columns.
class PatternWriter {
 public:
  void add(std::int32_t column) { indices_.push_back(column); }

  /// Throws `Error` past the limit of entries.
  void end_row() {
    require(std::ssize(indices_) <= max_elements, "a sparse matrix is past the limit of ",
            max_elements, " entries");
    offsets_.push_back(size());
  }

  [[nodiscard]] std::int32_t size() const { return to_int32(std::ssize(indices_)); }
  [[nodiscard]] Pattern finish(std::int32_t columns) const {
    return Memo::intern(columns, tensor_of(offsets_), tensor_of(indices_));
  }

 private:
  Indices offsets_{0};
  Indices indices_;
};

inline Shape shape_of(const Pattern& pattern) { return {pattern.rows(), pattern.columns()}; }

/// Each entry's row.
const Tensor& row_indices(const Pattern& pattern);

}  // namespace syclone::sparse
