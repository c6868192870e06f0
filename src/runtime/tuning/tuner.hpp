// Finds the fastest method for each problem of a model, on any device.
#pragma once

#include <functional>
#include <vector>

#include "runtime/settings.hpp"

namespace syclone::runtime {

using ProfiledRun = std::function<std::vector<KernelRecord>()>;

/// Methods are timed within whole runs, where caches hold what they would in use. Each trial
/// changes the method of every problem at once. `open` gives runs that use the given methods.
std::vector<TunedProblem> find_best_methods(const std::function<ProfiledRun(Methods)>& open,
                                            const Progress& progress);

}  // namespace syclone::runtime
