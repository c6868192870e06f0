// A hook for the case in which a back end only swaps one kernel for another.
#pragma once

#include <optional>

#include "device/hook.hpp"
#include "device/launch.hpp"

namespace syclone {

/// Asks the back ends for a tuned kernel for a problem whose addresses are bound. The caller has
/// made the buffers, and launches its portable kernel if the answer is empty.
template <class Problem, class... Details>
class KernelHook {
 public:
  using Function = std::optional<Launch> (*)(const Target&, const Problem&, Details...);

  /// Returns true, as `Hook::add` does.
  bool add(const KernelSet& set, Function function) { return hook_.add(set, function); }

  std::optional<Launch> operator()(const Target& target, const Problem& problem,
                                   Details... details) const {
    return hook_(target, target, problem, details...);
  }

  /// For a problem that is its own portable kernel.
  [[nodiscard]] Launch or_portable(const Target& target, const Problem& problem) const
    requires PortableKernel<Problem>
  {
    auto tuned = (*this)(target, problem);
    return tuned ? *std::move(tuned) : Launch(problem);
  }

 private:
  Hook<std::optional<Launch>(const Target&, const Problem&, Details...)> hook_;
};

}  // namespace syclone
