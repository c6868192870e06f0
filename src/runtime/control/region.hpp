// A region: consecutive instructions of a block that need no decision of the host, compiled as one
// graph for the kinds of values that it met.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/control/guards.hpp"

namespace syclone::runtime {
class Engine;
}

namespace syclone::runtime::control {

/// The instruction at which a region begins.
struct Site {
  const ir::Block& block;
  const std::vector<int>& last_readers;
  int first;
  History history{};
  int compiled = 0;  ///< How many regions have been made here.
};

/// Any number of threads may run it at once.
class Region {
 public:
  /// Compiles for the values in `frame`, up to the first instruction that needs a value which is
  /// not yet computed. If the site is a branch, it takes in the side that its condition picks.
  Region(Site& site, const RunValues& frame, const Placement& placement);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  /// The sizes of its symbols, if it serves the values in `frame`.
  [[nodiscard]] std::optional<Bindings> match(const RunValues& frame) const;

  /// Whether `other` is no longer worth keeping beside it.
  [[nodiscard]] bool supersedes(const Region& other) const;

  /// Writes the slots that later instructions read.
  void run(RunValues& frame, const Bindings& bindings) const;

  /// The instruction after its last. If that is the site itself, the region is empty: it only
  /// records that the host must run the site's branch or function as a block.
  [[nodiscard]] int end() const { return end_; }

  /// That function's body.
  [[nodiscard]] const std::shared_ptr<const ir::Block>& callee() const { return callee_; }

 private:
  class Attempt;

  /// Where the value of a slot comes from.
  struct Result {
    enum class Kind : std::uint8_t {
      ready,     ///< It is `value`.
      alias,     ///< It is the slot `number`.
      sizes,     ///< The host evaluates `type`.
      output,    ///< It is the graph's next output.
      sequence,  ///< It consists of the next `number` outputs.
    };

    ir::Slot slot;
    Kind kind;
    RunValue value{};
    int number = 0;
    ir::Type type{};
    std::shared_ptr<const ir::Type> expected{};
  };

  const Placement& placement_;
  int end_;
  std::vector<Guard> guards_;
  std::size_t symbol_count_ = 0;
  std::vector<Result> results_;
  std::shared_ptr<const ir::Block> callee_;

  /// It takes the tensors in `inputs_`. Then, for each symbol that none of those has as an axis, it
  /// takes an empty tensor whose first axis has that size.
  std::unique_ptr<Engine> engine_;
  std::vector<ir::Slot> inputs_;
  std::vector<std::int64_t> loose_symbols_;
};

}  // namespace syclone::runtime::control
