// What programs see of the ranks.
#include <algorithm>
#include <functional>
#include <thread>

#include "core/error.hpp"
#include "devices/registry.hpp"
#include "syclone/ranks.hpp"
#include "train/ranks.hpp"

namespace syclone {

using train::Ranks;

int rank() { return Ranks::join() != nullptr ? Ranks::join()->rank() : 0; }
int rank_count() { return Ranks::join() != nullptr ? Ranks::join()->size() : 1; }

Tensor sum_over_ranks(const Tensor& term) {
  require(term.dtype() == DType::float32 || term.dtype() == DType::float64, "cannot sum ",
          term.dtype(), " over the ranks: expected float32 or float64");
  Tensor sum = copy_to(term, {});
  if (Ranks* ranks = Ranks::join()) {
    const std::string kind = concat(term.dtype(), term.shape());
    require(ranks->call_roll(Ranks::Errand::summing, std::hash<std::string>()(kind)),
            "this rank sums ", kind, ", and another one something else");
    ranks->sum(sum);
  }
  return sum;
}

SessionOptions place_rank(SessionOptions options) {
  if (Ranks::join() == nullptr) return options;
  const Backend backend = find_device(options.device).id.backend;
  if (backend != Backend::cpu && options.device.find(':') == std::string::npos) {
    const auto count = std::ranges::count(devices(), backend,
                                          [](const DeviceInfo& info) { return info.id.backend; });
    options.device = concat(backend, ":", Ranks::local_rank() % count);
  }
  if (options.threads == 0) {
    const int share = static_cast<int>(std::thread::hardware_concurrency()) / Ranks::local_size();
    options.threads = std::clamp(share, 1, open_device({}).target(0).compute_units);
  }
  return options;
}

void leave_ranks() { Ranks::leave(); }

}  // namespace syclone
