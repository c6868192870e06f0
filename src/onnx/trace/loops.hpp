// Loop and Scan, driven from the host.
#pragma once

#include <functional>
#include <vector>

#include "ir/model.hpp"
#include "onnx/io/source.hpp"

namespace syclone::interchange {

/// Runs the node's body once.
using Iteration = std::function<std::vector<Datum>(std::vector<Datum>)>;

std::vector<Datum> run_loop(const onnx::NodeProto& node, std::vector<Datum> inputs,
                            const Iteration& iterate, ir::Executor& executor);
std::vector<Datum> run_scan(const onnx::NodeProto& node, int opset, std::vector<Datum> inputs,
                            const Iteration& iterate, ir::Executor& executor);

/// The one integer or bool that a tensor holds.
std::int64_t read_number(const Tensor& tensor, ir::Executor& executor);
Tensor make_number(std::int64_t number, DType dtype);

/// An entry of a list attribute, which is zero if the list is left out.
std::int64_t list_entry(const onnx::NodeProto& node, std::string_view name, std::size_t index);

}  // namespace syclone::interchange
