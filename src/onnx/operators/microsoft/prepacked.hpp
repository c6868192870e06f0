// Quantised weights that an exporter has reordered for ONNX Runtime's CUDA kernels.
#pragma once

#include "ir/graph.hpp"

namespace syclone::ops {

/// Gives the bytes in their plain order, as [row, byte]. `is_interleaved` says that groups of rows
/// take turns every 64 codes, as they do in the layout for Ampere.
ir::Value undo_prepacking(ir::Value bytes, std::int64_t depth, std::int64_t bits,
                          bool is_interleaved);

}  // namespace syclone::ops
