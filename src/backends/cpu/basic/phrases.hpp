// Runs of a program's steps that the interpreter does in one pass over a tile.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "ops/kernels/map.hpp"

namespace syclone::cpu {

/// A shift, a scale, a rounding, a shift and a clamp by single numbers, as in activations and
/// quantisation. Each rounds as its step would, and those that the program lacks change nothing.
struct Rescaling {
  float before = -0.0F;
  float factor = 1;
  bool divides = false;
  bool rounds = false;
  float after = -0.0F;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();

  /// Added to the product, so that the compiler cannot fuse that with the shift after it.
  float nothing = -0.0F;
};

struct Phrase {
  /// A selection is `when`, the load of a condition, `unless`, and the sum of the two.
  enum class Kind : std::uint8_t { step, selection, rescaling };

  Kind kind = Kind::step;
  int length = 1;
  Rescaling rescaling{};
};

/// By the position of their first steps. It reads the inputs that are single numbers.
using Phrases = std::array<Phrase, Program::max_steps>;
Phrases find_phrases(const MapProblem& problem, DType arithmetic);

}  // namespace syclone::cpu
