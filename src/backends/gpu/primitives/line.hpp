// A work-item's share of a line, and how its team merges what the members found.
#pragma once

#include <algorithm>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/primitives/batch.hpp"
#include "backends/gpu/primitives/lines.hpp"

namespace syclone::gpu {

template <class T>
using Batch = std::array<T, LineSchedule::batch>;

/// Neighbouring work-items have neighbouring elements: of one line if lines are contiguous, and
/// else of adjacent lines. The last line stands in for those past it, so that all reach the
/// barriers.
class Line {
 public:
  static constexpr int batch = LineSchedule::batch;

  template <class Job>
  Line(const AlongLines<Job>& kernel, const WorkItem& item)
      : item_(item), schedule_(kernel.schedule) {
    const int line_bits = LineSchedule::group_bits - schedule_.team_bits;
    const bool is_contiguous = schedule_.inner.value() == 1;
    const int thread = item.thread();
    gap_ = is_contiguous ? 1 : 1 << line_bits;
    rank_ = is_contiguous ? thread & (team_size() - 1) : thread >> line_bits;
    team_ = is_contiguous ? thread >> schedule_.team_bits : thread & (gap_ - 1);
    std::uint32_t group = item.group();
    part_ = kernel.launched_parts.peel(group);
    std::uint32_t line = (group << line_bits) + team_;
    is_real_ = line < static_cast<std::uint32_t>(schedule_.lines);
    line = std::min<std::uint32_t>(line, schedule_.lines - 1);
    index_ = to_int32(line);
    first_ = schedule_.inner.peel(line);
    first_ += to_int32(line) * schedule_.length * schedule_.inner.value();
    begin_ = part_ * schedule_.part_length;
    size_ = std::min(schedule_.part_length, schedule_.length - begin_);
  }

  [[nodiscard]] std::int32_t index() const { return index_; }
  [[nodiscard]] std::int32_t length() const { return schedule_.length; }
  [[nodiscard]] std::int32_t part() const { return part_; }
  [[nodiscard]] int team() const { return team_; }
  [[nodiscard]] int team_size() const { return 1 << schedule_.team_bits; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] bool leads() const { return is_real_ && rank_ == 0; }

  [[nodiscard]] std::int32_t position(std::int32_t step) const {
    return first_ + step * schedule_.inner.value();
  }

  /// A work-item's elements of one round. Past `count`, the part's last one stands in.
  struct Round {
    Batch<std::int32_t> steps;
    Batch<std::int32_t> positions;
    int count;
  };

  /// All members of a work-group have the same number of rounds.
  template <class Body>
  void for_each_round(const Body& body) const {
    for (std::int32_t left = size_; left > 0; left -= batch * team_size()) {
      Round round;
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        round.steps[k] = begin_ + (size_ - left) + std::min(rank_ + k * team_size(), left - 1);
        round.positions[k] = position(round.steps[k]);
      }
      const int own = (std::min(left, batch * team_size()) - rank_ + team_size() - 1);
      round.count = is_real_ ? own >> schedule_.team_bits : 0;
      body(round);
    }
  }

  /// Merges the members' summaries in a fixed order, and gives each the result.
  template <class Summary, class Merge>
  [[nodiscard]] Summary merge_all(Summary own, const Merge& merge) const {
    for (int distance = team_size() / 2; distance > 0; distance /= 2) {
      if (distance <= rank_ && rank_ < 2 * distance) shared<Summary>(rank_) = own;
      item_.barrier();
      if (rank_ < distance) own = merge(own, shared<Summary>(rank_ + distance));
    }
    return broadcast(own, 0);
  }

  /// Merges the summaries of the members before this one onto `start`.
  template <class Summary, class Merge>
  [[nodiscard]] Summary merge_earlier(Summary start, Summary own, const Merge& merge) const {
    shared<Summary>(rank_) = own;
    item_.barrier();
    for (int distance = 1; distance < team_size(); distance *= 2) {
      if (rank_ >= distance) own = merge(shared<Summary>(rank_ - distance), own);
      item_.barrier();
      shared<Summary>(rank_) = own;
      item_.barrier();
    }
    if (rank_ > 0) start = merge(start, shared<Summary>(rank_ - 1));
    item_.barrier();
    return start;
  }

  template <class Summary>
  [[nodiscard]] Summary broadcast(Summary own, int from) const {
    if (rank_ == from) shared<Summary>(from) = own;
    item_.barrier();
    own = shared<Summary>(from);
    item_.barrier();
    return own;
  }

 private:
  template <class Summary>
  [[nodiscard]] Summary& shared(int member) const {
    return item_.local<Summary>()[item_.thread() + (member - rank_) * gap_];
  }

  const WorkItem& item_;
  const LineSchedule& schedule_;
  int gap_;  ///< Between a team's members.
  int rank_;
  int team_;
  bool is_real_;
  std::int32_t index_;
  std::int32_t part_;
  std::int32_t first_;
  std::int32_t begin_;
  std::int32_t size_;
};

}  // namespace syclone::gpu
