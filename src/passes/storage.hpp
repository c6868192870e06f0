// Which type each float value is stored in. The graph's types stay those of the model.
#pragma once

#include <vector>

#include "device/target.hpp"
#include "ir/graph.hpp"
#include "syclone/session.hpp"

namespace syclone::passes {

/// Whether a node is the product of a value with itself, and so has sums of squares.
bool multiplies_by_itself(const ir::Graph& graph, const ir::Node& node);

/// Which nodes are a matrix, or its transpose, that products take as their right factor both ways.
std::vector<bool> find_read_both_ways(const ir::Graph& graph);

class Storage {
 public:
  /// Stores nothing in a narrower type than the model's.
  explicit Storage(const Target& target, Precision precision = Precision::fp32);

  /// Also narrows the float32 values of `graph` that products read or write, and those between
  /// them, if `precision` allows that and the kernels gain from it.
  Storage(const ir::Graph& graph, const Target& target, Precision precision);

  [[nodiscard]] DType of(const ir::Graph& graph, ir::NodeId id) const;

  /// The type of the factors in a product of this type.
  [[nodiscard]] DType factor_type(DType type) const;

  [[nodiscard]] bool allows_tf32() const { return precision_ == Precision::tf32; }
  [[nodiscard]] bool is_read_both_ways(ir::NodeId id) const {
    return id < std::ssize(read_both_ways_) && read_both_ways_[id];
  }

  [[nodiscard]] bool has_one_reader(ir::NodeId id) const {
    return id < std::ssize(uses_) && uses_[id] == 1;
  }

 private:
  HalfStorage half_storage_;
  Precision precision_;
  DType narrow_type_ = DType::float32;
  std::vector<bool> narrowed_;
  std::vector<bool> read_both_ways_;
  std::vector<int> uses_;
};

}  // namespace syclone::passes
