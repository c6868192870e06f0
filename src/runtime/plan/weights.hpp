// A session's parameters, and what is derived from them on the device.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "runtime/plan/pruning.hpp"

namespace syclone::runtime {

class Weights {
 public:
  /// Takes every parameter of `model` at its initial value, whether outputs depend on it or not.
  explicit Weights(const ir::Graph& model);

  [[nodiscard]] const ir::StoredTensor& value(const std::string& name) const;

  /// Throws `Error` if a file that plans read in place has been written. Any thread may call it.
  void check_files() const {
    for (const auto& file : files_) file->check_views();
  }

  /// Starts a new version of a parameter, and drops what `graph` derived from the old one.
  /// Plans that exist keep their own references to that.
  void replace(const ir::Graph& graph, const std::string& name, const ir::StoredTensor& value);

  /// What `compute` gave for this node and key, in the current versions.
  const Resident& derived(ir::NodeId id, const std::string& key,
                          const std::function<Resident()>& compute);

  /// What `compress_weight` gives for the current versions, or null.
  const sparse::Matrix* pruned(const ConcreteGraph& graph, ir::NodeId id, bool transposed);

  /// See `OperandFacts::is_bulky`.
  [[nodiscard]] bool is_bulky() const { return is_bulky_; }

  /// What `find_exact_half` gives for the current versions.
  std::optional<DType> exact_half(const ConcreteGraph& graph, ir::NodeId id);

 private:
  std::map<std::string, ir::StoredTensor> values_;
  bool is_bulky_ = false;
  std::set<std::shared_ptr<const MappedFile>> files_;
  std::map<std::pair<ir::NodeId, std::string>, Resident> derived_;
  std::map<std::pair<ir::NodeId, bool>, std::optional<sparse::Matrix>> pruned_;
  std::map<ir::NodeId, std::optional<DType>> exact_halves_;
};

}  // namespace syclone::runtime
