// The model that a trainer was given, and what of it trains.
#pragma once

#include "ir/ports.hpp"
#include "onnx/io/import.hpp"
#include "onnx/training/merged.hpp"
#include "train/parameters/selection.hpp"
#include "train/rewrites/decoder.hpp"

namespace syclone::train {

struct TrainedModel {
  TrainedModel(const ir::Model& given, const TrainerOptions& options)
      : file(interchange::separate_merged(given.source())),
        selection(*file.source, options),
        make_inputs(without_cache(given)),
        traced(trace({.batch_statistics = options.batch_statistics})) {
    ir::require_numbers(given.inputs);
    ir::require_numbers(given.outputs);
  }

  [[nodiscard]] interchange::TracedModel trace(interchange::Mode mode) const {
    mode.widens_float16 = true;
    return interchange::trace_model(*file.source, mode, selection.trained, make_inputs);
  }

  [[nodiscard]] const interchange::Initializers& initializers() const {
    return initializers_of(*file.source);
  }

  interchange::Separated file;
  Selection selection;
  interchange::InputMaker make_inputs;
  interchange::TracedModel traced;  ///< In the mode that steps use.
};

}  // namespace syclone::train
