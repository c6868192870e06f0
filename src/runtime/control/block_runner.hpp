// Runs a block: the host does loops, sequences and text, and regions do everything else.
#pragma once

#include <memory>
#include <vector>

#include "core/fork.hpp"
#include "core/strings.hpp"
#include "runtime/control/region.hpp"

namespace syclone::runtime::control {

/// A block, and what has been compiled of it. Any number of threads may run it at once.
class BlockRunner {
 public:
  BlockRunner(std::shared_ptr<const ir::Block> block, const Placement& placement, int depth = 0);
  BlockRunner(const BlockRunner&) = delete;
  BlockRunner& operator=(const BlockRunner&) = delete;
  ~BlockRunner();

  RunValues run(RunValues arguments, StringPool& strings);

 private:
  /// A region, and the runner of its callee if it has one.
  struct Variant;

  /// What belongs to one instruction.
  struct Place {
    Site site;
    std::vector<ir::Slot> dying{};                       ///< What nothing reads after it.
    std::vector<std::shared_ptr<Variant>> variants{};    ///< The latest in use first.
    std::vector<std::unique_ptr<BlockRunner>> bodies{};  ///< Of a branch or a loop.
  };

  /// Runs the instruction at `index` and perhaps more, and gives the next one.
  int step(int index, RunValues& frame, StringPool& strings);

  /// Finds or compiles the region for `frame`.
  std::pair<std::shared_ptr<Variant>, Bindings> variant_for(Place& place, const RunValues& frame);

  RunValues run_on_host(Place& place, const Variant* variant, RunValues operands,
                        StringPool& strings);

  std::shared_ptr<const ir::Block> block_;
  const Placement& placement_;
  int depth_;
  std::vector<int> last_readers_;
  Mutex mutex_;  ///< Guards the sites and the variants.
  std::vector<Place> places_;
};

}  // namespace syclone::runtime::control
