// What the program that started the ranks tells through the environment, and loading its MPI.
#pragma once

#include <cstdint>
#include <memory>

#include "distributed/collectives.hpp"

namespace syclone {

/// Hydra is the `mpirun` of MPICH and its relatives. `other` is `srun`, or no launcher at all.
enum class Launcher : std::uint8_t { open_mpi, hydra, other };

Launcher find_launcher();

/// How many ranks the launcher has started, or 1 without one. It loads nothing.
int count_launched_ranks();

/// The seconds to wait for other ranks.
int read_timeout();

/// Loads an MPI library and the module for its binary interface, and joins the other ranks. MPI can
/// start only once in a process.
std::unique_ptr<Collectives> open_collectives();

}  // namespace syclone
