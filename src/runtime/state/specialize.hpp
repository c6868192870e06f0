// Makes one graph of a model that has branches, for the runs that take the same ones. Decoders have
// two kinds: on a flag for whether there is a cache, and on the length of the sequence.
#pragma once

#include <map>
#include <optional>

#include "ir/model.hpp"
#include "runtime/state/stepper.hpp"

namespace syclone::runtime {

/// The values of the inputs that are single truths, by their positions.
using Flags = std::map<std::size_t, bool>;

struct Specialized {
  [[nodiscard]] bool holds_for(const StepInputs& inputs) const;

  ir::Graph graph;         ///< With the layers that `passes::recognise_layers` finds.
  ir::Dims assumptions{};  ///< Are not negative in the runs that it serves.
};

/// Throws `Undecided` if a loop, or a branch on anything else, remains.
Specialized specialize(const ir::Model& model, const Flags& flags, const StepInputs& sample);

/// Whether an output is an empty constant, by which a branch says that its input is still good.
bool is_stand_in(const ir::Graph& graph, std::size_t output);

}  // namespace syclone::runtime
