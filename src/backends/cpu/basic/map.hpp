// Element-wise programs.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels.hpp"
#include "ops/kernels/map.hpp"

namespace syclone::cpu {

/// Runs a program. An item is a tile: whole rows, or a part of one.
struct Map : Chunked<MapProblem> {
  /// In elements of `width` bytes.
  static constexpr int max_tile(int width) { return width == 1 ? 2048 : 4096 / width; }

  struct Tiling {
    Tiling(const MapProblem& problem, int max_tile);

    std::int32_t span;  ///< What is cut into `pieces` tiles.
    std::int32_t pieces;
  };

  Map(const MapProblem& problem, DType arithmetic, int threads)
      : Map(problem, Tiling(problem, max_tile(size_of(arithmetic))), arithmetic, threads) {}
  void run(std::int64_t task) const;

  Tiling tiling;
  DType arithmetic;  ///< float32, float64, int32, int64, uint8 or bool.

 private:
  /// A long program in float64 is worth sharing among threads far sooner than a copy is.
  static std::int64_t cost_of(const Program& program, DType arithmetic) {
    return arithmetic == DType::float64 ? 1 + program.length / 2 : 1;
  }

  Map(const MapProblem& problem, const Tiling& tiling, DType arithmetic, int threads)
      : Chunked{problem,
                {ceil_div<std::int64_t>(problem.count, tiling.span) * tiling.pieces,
                 tiling.span / tiling.pieces * cost_of(problem.program, arithmetic), threads}},
        tiling(tiling),
        arithmetic(arithmetic) {}
};

}  // namespace syclone::cpu
