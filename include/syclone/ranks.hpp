// The processes that `mpirun` or `srun` has started together. A process that was started alone is
// rank 0 of 1. One thread at a time may use them.
#pragma once

#include "syclone/session.hpp"
#include "syclone/tensor.hpp"

namespace syclone {

int rank();
int rank_count();

/// The sum of a tensor of float32 or float64 over all ranks, on the host. All must call it, with
/// the same type and shape.
Tensor sum_over_ranks(const Tensor& term);

/// Fills in what `options` leave open, so that the ranks of a machine take its GPUs in turn and
/// divide its cores. It warns, once, if `mpirun` has bound them to only some of those.
SessionOptions place_rank(SessionOptions options);

/// Tells the other ranks that this one is done. It is called at exit, which is too late if another
/// library ends MPI before that.
void leave_ranks();

}  // namespace syclone
