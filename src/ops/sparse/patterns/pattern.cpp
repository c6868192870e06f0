#include "ops/sparse/patterns/pattern.hpp"

#include <algorithm>
#include <atomic>
#include <unordered_map>

namespace syclone {

struct Pattern::Contents {
  std::int32_t columns;
  Tensor offsets;
  Tensor indices;
  std::uint64_t id;
  sparse::Memo memo{};
};

std::int32_t Pattern::rows() const { return to_int32(contents_->offsets.size() - 1); }
std::int32_t Pattern::columns() const { return contents_->columns; }
std::int32_t Pattern::size() const { return to_int32(contents_->indices.size()); }
const Tensor& Pattern::offsets() const { return contents_->offsets; }
const Tensor& Pattern::indices() const { return contents_->indices; }
std::uint64_t Pattern::id() const { return contents_->id; }

namespace sparse {
namespace {

/// The patterns that are alive, by their fingerprints. Never destroyed, as threads may outlive it.
struct Census {
  static Census& get() {
    static auto* census = new Census;
    return *census;
  }

  Mutex mutex;
  std::unordered_multimap<std::uint64_t, std::weak_ptr<void>> patterns;
  std::size_t next_sweep = 0;
  std::uint64_t made = 0;
};

/// Reads only a sample, since candidates are compared in full.
std::uint64_t fingerprint(std::int64_t columns, const Tensor& offsets, const Tensor& indices) {
  constexpr std::size_t samples = 64;
  constexpr std::uint64_t prime = 0x100000001B3;
  auto hash = static_cast<std::uint64_t>(columns);
  for (const IndexSpan array : {span_of(offsets), span_of(indices)}) {
    hash = (hash ^ array.size()) * prime;
    for (std::size_t at = 0; at < array.size(); at += 1 + array.size() / samples)
      hash = (hash ^ static_cast<std::uint32_t>(array[at])) * prime;
  }
  return hash;
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.size() == b.size() &&
         (a.data() == b.data() || std::ranges::equal(span_of(a), span_of(b)));
}

}  // namespace

std::optional<Pattern> Memo::find(std::int64_t columns, const Tensor& offsets,
                                  const Tensor& indices) {
  const std::scoped_lock lock(Census::get().mutex);
  return find_locked(columns, offsets, indices);
}

std::optional<Pattern> Memo::find_locked(std::int64_t columns, const Tensor& offsets,
                                         const Tensor& indices) {
  const Census& census = Census::get();
  for (auto [entry, end] = census.patterns.equal_range(fingerprint(columns, offsets, indices));
       entry != end; ++entry) {
    const auto known = std::static_pointer_cast<Pattern::Contents>(entry->second.lock());
    if (known && known->columns == columns && are_equal(known->offsets, offsets) &&
        are_equal(known->indices, indices))
      return Pattern(known);
  }
  return std::nullopt;
}

Pattern Memo::intern(std::int32_t columns, const Tensor& offsets, const Tensor& indices) {
  Census& census = Census::get();
  const std::scoped_lock lock(census.mutex);
  if (const auto known = find_locked(columns, offsets, indices)) return *known;
  if (census.patterns.size() > census.next_sweep) {
    std::erase_if(census.patterns, [](const auto& entry) { return entry.second.expired(); });
    census.next_sweep = 2 * census.patterns.size();
  }
  const auto contents =
      std::make_shared<Pattern::Contents>(columns, offsets, indices, ++census.made);
  census.patterns.emplace(fingerprint(columns, offsets, indices), contents);
  return Pattern(contents);
}

Memo& Memo::of(const Pattern& pattern) { return pattern.contents_->memo; }

std::shared_ptr<const void> Memo::look_up(const std::string& key,
                                          const std::function<std::shared_ptr<const void>()>& make,
                                          bool owns) {
  std::unique_lock lock(mutex_);
  if (auto known = entries_[key].value.lock()) return known;
  lock.unlock();
  std::shared_ptr<const void> made = make();
  lock.lock();
  std::erase_if(entries_, [](const auto& entry) { return entry.second.value.expired(); });
  if (auto known = entries_[key].value.lock()) return known;
  entries_[key] = {made, owns ? made : nullptr};
  return made;
}

const Tensor& row_indices(const Pattern& pattern) {
  return Memo::kept(pattern, "row indices", [&] {
    Tensor rows = Tensor::empty(DType::int32, {pattern.size()});
    Rows(pattern).for_each(
        [to = rows.data<std::int32_t>()](auto row, auto, auto entry) { to[entry] = row; });
    return rows;
  });
}

}  // namespace sparse
}  // namespace syclone
