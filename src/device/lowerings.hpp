// The tuned lowerings that back ends offer for whole ops.
#pragma once

#include <functional>
#include <string_view>
#include <typeinfo>

#include "device/lowering.hpp"
#include "device/target.hpp"

namespace syclone {

/// What decides whether a back end has a kernel for an op.
struct Fit {
  const Target& target;
  DType dtype;        ///< Of the result.
  DType factor_type;  ///< What the session rounds float32 factors to.
  const ir::Operands& operands;
};

struct TunedLowering {
  std::string_view kind;  ///< See `ir::Op::kind`.

  /// Asked of a fused op once while sizes are still symbols, and of every op for each plan. What it
  /// accepts at first it must accept whatever values the symbols take.
  std::function<bool(const ir::Op&, const Fit&)> supports;

  std::function<View(const ir::Op&, Lowering&)> lower;
};

/// Returns true, so that a back end can call it to initialise a constant as it loads.
bool add_lowering(const KernelSet& set, TunedLowering lowering);

/// For the ops of one class, or else for those of one `kind`. Null `supports` accepts all cases.
template <class Op>
bool add_lowering(const KernelSet& set, View (*lower)(const Op&, Lowering&),
                  bool (*supports)(const Op&, const Fit&) = nullptr,
                  std::string_view kind = typeid(Op).name()) {
  return add_lowering(set, {kind,
                            [supports](const ir::Op& op, const Fit& fit) {
                              return supports == nullptr ||
                                     supports(static_cast<const Op&>(op), fit);
                            },
                            [lower](const ir::Op& op, Lowering& lowering) {
                              return lower(static_cast<const Op&>(op), lowering);
                            }});
}

/// Whether a back end takes this case. If none does, a fused op is replaced by its composition.
bool has_tuned_lowering(const ir::Op& op, const Fit& fit);

/// Lowers with the first of the target's kernel sets that supports the case, or else portably.
View lower_op(const ir::Op& op, Lowering& lowering);

}  // namespace syclone
