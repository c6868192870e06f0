// A decoder that was exported with a cache trains on whole sequences.
#pragma once

#include "onnx/io/import.hpp"

namespace syclone::train {

/// Makes the inputs of a first step, in which the cache is empty. Null for any other model.
interchange::InputMaker without_cache(const ir::Model& model);

}  // namespace syclone::train
