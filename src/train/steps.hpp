// A trainer's compiled steps, which change as larger batches need that to fit in memory.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "train/step.hpp"

namespace syclone::train {

class Steps {
 public:
  /// Is given the chunks of the logits, and the thirds of the forward pass to compute again.
  using Compiler = std::function<Step(int chunks, int recomputed_thirds)>;

  /// Without `limit`, a step may take what the device has free.
  Steps(Device& device, std::optional<std::size_t> limit) : device_(device), limit_(limit) {}

  /// How many logits a chunk should hold.
  [[nodiscard]] std::int64_t max_logits() const;

  /// The fastest that fits. Throws `OutOfMemoryError` if none stays within the limit.
  const Step& find(const Loss::Labelling& labelling, const std::vector<Tensor>& batch, int chunks,
                   const Compiler& compile);

  void clear();

 private:
  Device& device_;
  std::optional<std::size_t> limit_;

  /// These two only grow, as each step holds an arena and copies of the frozen weights.
  int chunks_ = 1;
  int thirds_ = 0;

  struct Entry {
    Step step;
    std::set<std::vector<Shape>> fitting{};
    std::size_t arena_bytes = 0;  ///< The most so far, which it holds.
  };
  std::map<Loss::Labelling, Entry> entries_;
};

}  // namespace syclone::train
