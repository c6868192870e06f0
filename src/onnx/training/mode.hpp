// Training mode, which dropout and batch norms carry in the file.
#pragma once

#include <onnx/onnx_pb.h>

#include <set>
#include <string>

namespace syclone::interchange {

/// Turns dropout off and has batch norms use their running statistics, in all graphs and functions.
/// The inputs and outputs stay. Gives the names in the main graph that only set the mode.
std::set<std::string> leave_training_mode(onnx::ModelProto& model);

}  // namespace syclone::interchange
