// What an op sees of the planner while it turns itself into launches.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/memory.hpp"
#include "core/scalar.hpp"
#include "core/view.hpp"
#include "device/device.hpp"
#include "ir/op.hpp"

namespace syclone::sparse {
struct Matrix;
}

namespace syclone {

/// Turns views into addresses, and thereby learns what a launch reads and writes.
class Binder {
 public:
  virtual ~Binder() = default;

  Source read(const View& view) { return {first_element(view, false), view.dtype}; }
  Sink write(const View& view) { return {first_element(view, true), view.dtype}; }

  /// Where a kernel stores `Emitter::fault`'s number when its data is at fault.
  virtual std::int32_t* fault_flag() = 0;

  /// A number that random kernels advance, and that outlives the run.
  virtual std::uint64_t* draw_counter() = 0;

  /// Zeros, by which work-groups learn which of them is the last. A kernel must leave them zero.
  static constexpr int arrival_counter_count = 1024;
  virtual std::int32_t* arrival_counters() = 0;

 private:
  /// Of the buffer that `view` lies in.
  virtual std::byte* address(const View& view, bool written) = 0;

  void* first_element(const View& view, bool written) {
    return address(view, written) + view.layout.offset * size_of(view.dtype);
  }
};

/// Fills in a kernel. It is called again whenever an address that it asked for changes.
using LaunchMaker = std::function<Launch(Binder&)>;

/// What profiles say of a launch.
struct Work {
  double operations = 0;
  double bytes = 0;  ///< Zero means those of all the views that it binds.
};

/// Called only if a tuning cache or a profile needs the names.
using MethodNames = std::function<std::vector<std::string>()>;

class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Appends the kernel that `make(Binder&)` returns. For a plan, `make` must own what it captures.
  template <class Make>
  void launch(Make make, const Work& work = {}) {
    append([make = std::move(make)](Binder& binder) { return Launch(make(binder)); }, work);
  }

 private:
  virtual void append(LaunchMaker make, const Work& work) = 0;
};

class Allocator {
 public:
  virtual ~Allocator() = default;

  [[nodiscard]] virtual const Target& target() const = 0;

  /// A dense, uninitialised buffer. In a plan, it lives from its first launch to its last.
  virtual View allocate(DType dtype, const Extents& shape) = 0;

  /// A device copy of a dense host tensor that never changes. All on a device share one copy.
  virtual View shared_constant(const Tensor& tensor) = 0;
};

/// Device memory whose size only a run can tell. A procedure may keep it for its later runs.
using Workspace = std::vector<std::shared_ptr<void>>;

/// The device in the middle of a run. The views that it copies are dense.
class HostDriver : public Launcher, public Allocator {
 public:
  /// Waits for the launches so far.
  virtual void read(const View& from, void* to) = 0;
  virtual void write(const View& to, const void* from) = 0;

  /// The same with a new tensor on the device, and with a dense one there or on the host.
  virtual Tensor fetch(const View& from) = 0;
  virtual void store(const View& to, const Tensor& from) = 0;

  [[nodiscard]] virtual DeviceId device() const = 0;

  /// What it allocates from now on goes into `workspace`, whose views hold until the next call.
  virtual void use(Workspace& workspace) = 0;
};

/// Host code whose launches depend on what earlier ones found, such as a solver's loop. Any number
/// of runs may be in it at once.
using Procedure = std::function<void(HostDriver&)>;

/// Collects a plan's buffers and launches.
class Emitter : public Launcher, public Allocator {
 public:
  /// A device copy of a dense host tensor.
  virtual View constant(const Tensor& tensor) = 0;

  /// Appends the procedure that `prepare` gives. It may touch `views`, and what `prepare`
  /// allocates.
  virtual void drive_from_host(const std::vector<View>& views,
                               const std::function<Procedure()>& prepare) = 0;

  /// The number by which a kernel makes the run fail with `message`.
  virtual std::int32_t fault(const std::string& message) = 0;

  /// The one of `methods` that tuning found fastest for `problem`, or else the first. Both names
  /// are stored in users' caches, and so must keep their meaning. Only a node's first
  /// question is tuned.
  template <class Method>
  Method choose(std::string problem, std::vector<Method> methods) {
    // Ops list their default first, and again in its own place.
    Method usual = methods.front();
    methods.erase(std::remove(methods.begin() + 1, methods.end(), usual), methods.end());
    if (methods.size() == 1) return usual;
    return methods[choose_by_name(std::move(problem), [methods] {
      std::vector<std::string> names;
      for (const Method& method : methods) names.push_back(to_string(method));
      return names;
    })];
  }

 private:
  virtual std::size_t choose_by_name(std::string problem, MethodNames methods) = 0;
};

/// Rearranges an operand for a kernel.
using Recipe = std::function<View(Emitter&, const View&)>;

/// Copies what a recipe made back into a view like the one that it was given. It must own what it
/// captures.
using Undo = std::function<void(Emitter&, const View& made, const View& original)>;

/// What is known of an operand without fetching it.
struct OperandFacts {
  std::int32_t identity = -1;         ///< Equal for operands that are the same value.
  bool is_fixed = false;              ///< `prepared` does its work once, and not in each run.
  std::int64_t dense_axis = -1;       ///< If known, an axis along which it lies as adjacent floats.
  std::optional<View> destination{};  ///< The part of a concatenation that already holds it.
  bool is_read_both_ways = false;  ///< Products take it and its transpose, as in a backward pass.
  /// It is a weight of a model so large that memory counts for more than the last bit of speed.
  bool is_bulky = false;
};

/// One node's operands and result.
class Lowering {
 public:
  virtual ~Lowering() = default;

  virtual Emitter& emitter() = 0;
  [[nodiscard]] virtual const ir::Operands& operands() const = 0;
  [[nodiscard]] virtual const ir::Type& type() const = 0;

  /// The type that the result is to be stored in.
  [[nodiscard]] virtual DType storage() const = 0;

  /// The type that the factors of a product have on this device, in this session's precision.
  [[nodiscard]] virtual DType factor_type() const = 0;

  /// Whether a product may round factors of float32 to ten bits of fraction.
  [[nodiscard]] virtual bool allows_tf32() const = 0;

  [[nodiscard]] virtual OperandFacts facts(std::size_t operand) const = 0;

  /// An operand as it lies.
  virtual View input(std::size_t operand) = 0;

  /// If an operand is a reshape that `input` would have to copy: its elements in their order, under
  /// the finer shape that strides can express.
  [[nodiscard]] virtual std::optional<View> unmerged(std::size_t /*operand*/) const {
    return std::nullopt;
  }

  /// An operand after `recipe`, which `key` must identify. For a weight the recipe runs once, and
  /// all plans share the outcome until the weight changes; otherwise it runs with the plan.
  /// With `undo`, a weight that nothing else reads need not stay in memory beside the outcome.
  virtual View prepared(std::size_t operand, const std::string& key, const Recipe& recipe,
                        const Undo& undo) = 0;
  View prepared(std::size_t operand, const std::string& key, const Recipe& recipe) {
    return prepared(operand, key, recipe, nullptr);
  }

  /// As `prepared`, with one outcome for a matrix and its transpose. The recipe must treat both
  /// alike.
  virtual View prepared_matrix(std::size_t operand, const std::string& key, const Recipe& recipe) {
    return prepared(operand, key, recipe);
  }

  /// A type of 16 bits that holds all of an operand exactly, if it is a weight that has one.
  virtual std::optional<DType> exact_half(std::size_t /*operand*/) { return std::nullopt; }

  /// The non-zeros of a float32 matrix or of its transpose, if it is a weight that has few.
  virtual const sparse::Matrix* pruned(std::size_t /*operand*/, bool /*transposed*/) {
    return nullptr;
  }

  /// For an op with several results: whether the plan reads one, and where the op has put it.
  [[nodiscard]] virtual bool needs_item(std::size_t /*index*/) const { return false; }
  virtual void give_item(std::size_t /*index*/, const View& /*view*/) {}

  /// What the first operand's op has given.
  virtual View item(std::size_t /*index*/) { return input(0); }

  /// The result's part of a concatenation. An op that writes it there saves a copy.
  [[nodiscard]] virtual std::optional<View> destination() const { return std::nullopt; }

  /// The same for one of several results.
  [[nodiscard]] virtual std::optional<View> item_destination(std::size_t /*index*/) const {
    return std::nullopt;
  }

  /// Whether the result leaves the plan, and is copied unless it is dense.
  [[nodiscard]] virtual bool is_output() const { return false; }

  [[nodiscard]] Extents shape() const { return ir::to_extents(type().shape); }
  View allocate_result() { return emitter().allocate(storage(), shape()); }

  /// For an op that can write with any strides.
  View place_result() {
    const std::optional<View> part = destination();
    return part ? *part : allocate_result();
  }
};

}  // namespace syclone
