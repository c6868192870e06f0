// One step of generation as one graph: it makes the decoder's masks and positions, runs the decoder
// on the new tokens, and chooses the next.
#pragma once

#include <vector>

#include "generate/ports.hpp"

namespace syclone::generate {

struct StepGraph {
  /// Its first inputs. The decoder's states and its context follow.
  enum Input : std::uint8_t {
    ids,       ///< [batch, token]
    leading,   ///< How many of the cache's first positions are padding, for each sequence.
    trailing,  ///< The same for its last.
    settings,  ///< These three are as in `ops::SamplingOperands`.
    marks,
    next,
    own_inputs,
  };
  /// Its first outputs. The states follow.
  enum Output : std::uint8_t { history, logits };

  /// `decoder` is for the branch that uses the cache. Context that attention reads is taken in the
  /// type that a cache has on `target`.
  StepGraph(const ir::Graph& decoder, const Ports& ports, const Target& target,
            Precision precision);

  ir::Graph graph;
  std::vector<passes::Feedback> links;
  /// For each input after its own, the decoder's.
  std::vector<std::size_t> sources;
  std::int64_t vocabulary = 0;
  bool takes_batches = false;
  bool takes_many_tokens = false;
  /// Its attention puts each sequence's tokens behind that sequence's own.
  bool pads_behind = false;
};

}  // namespace syclone::generate
