#include "device/lowerings.hpp"

#include <utility>

#include "device/hook.hpp"

namespace syclone {
namespace {

constinit PerKernelSet<const TunedLowering*> lowerings;

const TunedLowering* find_lowering(const ir::Op& op, const Fit& fit) {
  const std::string_view kind = op.kind();
  return lowerings.first(fit.target, [&](const TunedLowering* lowering) {
    return lowering->kind == kind && lowering->supports(op, fit) ? lowering : nullptr;
  });
}

}  // namespace

bool add_lowering(const KernelSet& set, TunedLowering lowering) {
  lowerings.add(set, new TunedLowering(std::move(lowering)));
  return true;
}

bool has_tuned_lowering(const ir::Op& op, const Fit& fit) {
  return find_lowering(op, fit) != nullptr;
}

View lower_op(const ir::Op& op, Lowering& lowering) {
  const TunedLowering* tuned =
      find_lowering(op, {lowering.emitter().target(), lowering.type().dtype, lowering.factor_type(),
                         lowering.operands()});
  return tuned != nullptr ? tuned->lower(op, lowering) : op.lower(lowering);
}

}  // namespace syclone
