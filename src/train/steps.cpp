#include "train/steps.hpp"

#include <algorithm>
#include <limits>

#include "train/rewrites/schedule.hpp"

namespace syclone::train {

std::int64_t Steps::max_logits() const {
  constexpr std::int64_t bytes_per_logit = 32;  // Its copies take a fraction of the limit.
  const std::int64_t usual = device_.is_host() ? 1 << 24 : 1 << 27;
  return limit_ ? std::clamp(static_cast<std::int64_t>(*limit_ / bytes_per_logit), std::int64_t{1},
                             usual)
                : usual;
}

void Steps::clear() {
  entries_.clear();
  device_.trim();
}

const Step& Steps::find(const Loss::Labelling& labelling, const std::vector<Tensor>& batch,
                        int chunks, const Compiler& compile) {
  constexpr std::size_t unknown = std::numeric_limits<std::size_t>::max();
  constexpr double usable = 0.9;  // Allocators round sizes up, and the batches need memory too.
  if (chunks > chunks_) clear();
  chunks_ = std::max(chunks_, chunks);
  std::vector<Shape> shapes;
  for (const Tensor& tensor : batch) shapes.push_back(tensor.shape());
  for (;; ++thirds_, clear()) {
    if (!entries_.contains(labelling))
      entries_.emplace(labelling, Entry{compile(chunks_, thirds_)});
    Entry& entry = entries_.at(labelling);
    if (entry.fitting.contains(shapes)) return entry.step;

    const bool is_least = thirds_ == Recomputation::all;
    std::size_t needed = unknown;
    try {
      needed = entry.step.run.arena_bytes(shapes);
    } catch (const OutOfMemoryError&) {
      if (is_least) throw;
    }
    const auto fits = [&] {
      if (limit_ || needed == unknown) return needed <= limit_.value_or(0);
      if (needed <= entry.arena_bytes || is_least) return true;
      return static_cast<double>(needed - entry.arena_bytes) <=
             usable * static_cast<double>(device_.free_bytes().value_or(unknown));
    };
    if (fits()) {
      entry.fitting.insert(shapes);
      entry.arena_bytes = std::max(entry.arena_bytes, needed);
      return entry.step;
    }
    require<OutOfMemoryError>(!is_least, "a step needs ", needed,
                              " bytes even if it computes activations again, but memory_limit is ",
                              limit_.value_or(0), ": use smaller batches, and accumulate");
  }
}

}  // namespace syclone::train
