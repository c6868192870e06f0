// What the slots of a block hold while it runs.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "core/fork.hpp"
#include "device/device.hpp"
#include "ir/graph.hpp"
#include "runtime/settings.hpp"

namespace syclone::runtime::control {

/// Where a program runs.
struct Placement {
  Device& device;
  DeviceId id;
  Settings settings;
};

/// A tensor of one run, on the host or the device.
struct Computed {
  enum class Source : std::uint8_t {
    other,
    device,  ///< A region has just made it, so it shares no memory with the feeds or the model.
    sizes,   ///< It holds integers that follow from shapes, densely and on the host.
  };

  Tensor tensor;

  /// Its type in terms of the sizes of the program's inputs, as far as that is known. It tells a
  /// region which sizes will vary, and which go together. Nothing relies on it being true.
  std::shared_ptr<const ir::Type> expected{};
  Source source = Source::other;
};

/// A value that is the same in every run, such as a weight or its transpose. It stays a node, which
/// each region that reads it copies, so that passes can fold it and kernels can pack it.
class Fixed {
 public:
  /// The nodes of other graphs that a graph already has copies of.
  using Copies = std::map<const ir::Node*, ir::Value>;

  Fixed(std::shared_ptr<const ir::Graph> graph, ir::NodeId id)
      : graph_(std::move(graph)), id_(id) {}

  [[nodiscard]] const ir::Node& node() const { return (*graph_)[id_]; }

  /// Whether it is a constant of a few elements, which can be told from others by its value.
  [[nodiscard]] bool is_literal() const;

  ir::Value copy_into(ir::Graph& graph, Copies& copies) const;

  /// Computes it when it is first asked for. Any number of threads may call it.
  [[nodiscard]] const Tensor& tensor(const Placement& placement) const;

 private:
  std::shared_ptr<const ir::Graph> graph_;
  ir::NodeId id_;
  mutable Mutex mutex_;
  mutable std::optional<Tensor> tensor_;
};

using FixedPtr = std::shared_ptr<const Fixed>;

/// A sequence with the meaning of a value. Copies share their tensors and each sees a prefix of
/// them, so copying takes constant time, and so does appending to the longest. It belongs to one
/// run.
class SharedSequence {
 public:
  explicit SharedSequence(Sequence items)
      : size_(items.size()), items_(std::make_shared<Sequence>(std::move(items))) {}

  [[nodiscard]] std::span<const Tensor> items() const { return {items_->data(), size_}; }
  void insert(std::int64_t index, Tensor tensor);
  void erase(std::int64_t index);

 private:
  /// Leaves it with a list of its own, of just its tensors.
  void unshare();

  std::size_t size_;
  std::shared_ptr<Sequence> items_;
};

/// Nothing stands for an absent optional or an omitted operand.
using RunValue = std::variant<std::monostate, Computed, FixedPtr, SharedSequence>;
using RunValues = std::vector<RunValue>;

inline bool is_absent(const RunValue& value) { return value.index() == 0; }
inline bool is_small(const Tensor& tensor) { return tensor.size() <= ir::max_tracked_elements; }

/// Throws `Error` for a sequence or nothing.
const Tensor& tensor_in(const RunValue& value, const Placement& placement);

/// The tensor itself if it is dense and on the host, and else such a copy.
Tensor on_host(const Tensor& tensor);

/// The one integer or bool that `value` holds.
std::int64_t read_number(const RunValue& value, const Placement& placement);
RunValue make_number(std::int64_t number, DType dtype);

/// The same elements as a plain tensor, so that regions are not compiled for them. For what a
/// branch or a loop passes on, which the next step or run may change.
RunValue as_varying(RunValue value, const Placement& placement);

}  // namespace syclone::runtime::control
