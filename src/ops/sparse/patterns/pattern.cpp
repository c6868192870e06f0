#include "ops/sparse/patterns/pattern.hpp"

#include <algorithm>
#include <atomic>
#include <unordered_map>

namespace syclone {

struct Pattern::Contents {
  sparse::Memo::Arrays arrays;
  std::uint64_t id;
  sparse::Memo memo{};
};

const Shape& Pattern::shape() const { return contents_->arrays.shape; }
bool Pattern::is_compressed() const { return contents_->arrays.is_compressed; }
std::int32_t Pattern::rows() const { return to_int32(shape().front()); }
std::int32_t Pattern::columns() const { return to_int32(shape().back()); }
std::int32_t Pattern::size() const { return to_int32(indices().size()); }
const Tensor& Pattern::indices() const { return contents_->arrays.indices.back(); }
std::uint64_t Pattern::id() const { return contents_->id; }

const Tensor& Pattern::coordinates(std::int64_t axis) const {
  axis = normalize_axis(axis, sparse::order_of(*this));
  if (axis > 0 || !is_compressed()) return contents_->arrays.indices[axis];
  return sparse::Memo::kept(*this, "rows", [&] {
    const sparse::IndexArray rows(size());
    sparse::Rows(*this).for_each_in_parallel(
        [&](auto row, auto, auto entry) { rows[entry] = row; });
    return rows.tensor;
  });
}

const Tensor& Pattern::offsets() const {
  if (is_compressed()) return contents_->arrays.indices.front();
  return sparse::Memo::kept(*this, "offsets", [&] {
    return sparse::find_offsets(sparse::span_of(coordinates(0)), rows());
  });
}

Pattern Pattern::compressed() const {
  require<InputError>(shape().size() == 2, "the sparse tensor has the shape ", shape(),
                      ": expected a matrix");
  return is_compressed() ? *this : sparse::Memo::intern(columns(), offsets(), indices());
}

Pattern Pattern::listed() const {
  return is_compressed() ? sparse::Memo::intern({shape(), false, {coordinates(0), indices()}})
                         : *this;
}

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
std::uint64_t fingerprint(const Memo::Arrays& arrays) {
  constexpr std::size_t samples = 64;
  constexpr std::uint64_t prime = 0x100000001B3;
  auto hash = static_cast<std::uint64_t>(arrays.shape.back());
  for (const Tensor& tensor : arrays.indices) {
    const IndexSpan array = span_of(tensor);
    hash = (hash ^ array.size()) * prime;
    for (std::size_t at = 0; at < array.size(); at += 1 + array.size() / samples)
      hash = (hash ^ static_cast<std::uint32_t>(array[at])) * prime;
  }
  return hash;
}

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         (a.data() == b.data() || std::ranges::equal(span_of(a), span_of(b)));
}

}  // namespace

std::optional<Pattern> Memo::find(const Arrays& arrays) {
  const auto is_usual = [](const Tensor& array) { return array.dtype() == DType::int32; };
  if (arrays.shape.empty() || !std::ranges::all_of(arrays.indices, is_usual)) return std::nullopt;
  const std::scoped_lock lock(Census::get().mutex);
  return find_locked(arrays);
}

std::optional<Pattern> Memo::find_locked(const Arrays& arrays) {
  const Census& census = Census::get();
  for (auto [entry, end] = census.patterns.equal_range(fingerprint(arrays)); entry != end;
       ++entry) {
    const auto known = std::static_pointer_cast<Pattern::Contents>(entry->second.lock());
    if (known && known->arrays.shape == arrays.shape &&
        known->arrays.is_compressed == arrays.is_compressed &&
        std::ranges::equal(known->arrays.indices, arrays.indices, are_equal))
      return Pattern(known);
  }
  return std::nullopt;
}

Pattern Memo::intern(Arrays arrays) {
  Census& census = Census::get();
  const std::scoped_lock lock(census.mutex);
  if (const auto known = find_locked(arrays)) return *known;
  if (census.patterns.size() > census.next_sweep) {
    std::erase_if(census.patterns, [](const auto& entry) { return entry.second.expired(); });
    census.next_sweep = 2 * census.patterns.size();
  }
  const auto contents = std::make_shared<Pattern::Contents>(std::move(arrays), ++census.made);
  census.patterns.emplace(fingerprint(contents->arrays), contents);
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

Tensor find_offsets(IndexSpan sorted, std::int32_t count) {
  const IndexArray offsets(std::int64_t{count} + 1);
  const auto size = to_int32(std::ssize(sorted));
  Ranges(size).for_each([&](std::int32_t at) {
    for (std::int32_t row = at == 0 ? 0 : sorted[at - 1] + 1; row <= sorted[at]; ++row)
      offsets[row] = at;
  });
  std::fill(offsets.data + (size == 0 ? 0 : sorted.back() + 1), &offsets[count] + 1, size);
  return offsets.tensor;
}

}  // namespace sparse
}  // namespace syclone
