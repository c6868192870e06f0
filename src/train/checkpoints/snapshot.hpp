// A trainer's state as the entries of a checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "train/state.hpp"
#include "train/trained_model.hpp"

namespace syclone::train {

/// `present` is the identity of the model with the state's weights.
void write_snapshot(const std::filesystem::path& path, const State& state, std::uint64_t present,
                    const std::string& note);

/// A checkpoint that is whole and fits a trainer, which it has not changed yet.
class Snapshot {
 public:
  /// `identity` is the model's, and `output` the one that the loss reads.
  Snapshot(const std::filesystem::path& path, const State& state, const TrainedModel& model,
           std::uint64_t identity, std::size_t output);

  [[nodiscard]] const std::string& note() const { return note_; }

  /// Says whether programs that were compiled for the state no longer serve.
  bool restore(State& state) const;

 private:
  void take_header(const State& state);
  void take_lineage(std::uint64_t identity);
  void upgrade(const State& state, const TrainedModel& model);
  void take_held(const TrainedModel& model);
  Tensor take(const std::string& name, DType dtype, const Shape& shape);

  Tensors entries_;  ///< Those that have not been taken.
  std::string note_;
  Tensor counters_;
  double pending_count_ = 0;
  std::set<std::uint64_t> lineage_;
  std::vector<Variable> variables_;
  Tensors values_;
  Tensors held_;
};

/// Whether a checkpoint of format 1 may lack a variable, which then starts as the model has it.
bool may_be_new(const Variable& variable, const TrainedModel& model);

}  // namespace syclone::train
