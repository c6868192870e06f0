// What programs see of the ranks.
#include <functional>

#include "core/error.hpp"
#include "distributed/ranks.hpp"
#include "syclone/ranks.hpp"

namespace syclone {

int rank() { return Ranks::join() != nullptr ? Ranks::join()->rank() : 0; }
int rank_count() { return Ranks::join() != nullptr ? Ranks::join()->size() : 1; }

Tensor sum_over_ranks(const Tensor& term) {
  require<InputError>(term.dtype() == DType::float32 || term.dtype() == DType::float64,
                      "cannot sum ", term.dtype(), " over the ranks: expected float32 or float64");
  Tensor sum = copy_to(term, {});
  if (Ranks* ranks = Ranks::join()) {
    const std::string kind = concat(term.dtype(), term.shape());
    require<InputError>(ranks->agree(Ranks::Call::sum, std::hash<std::string>()(kind)),
                        "this rank sums ", kind, ", and another one something else");
    ranks->sum(sum);
  }
  return sum;
}

void leave_ranks() { Ranks::leave(); }

}  // namespace syclone
