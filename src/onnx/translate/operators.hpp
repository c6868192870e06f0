// The instructions for operators that compute: by a definition of Syclone's own, or by a function.
#pragma once

#include "onnx/translate/translator.hpp"

namespace onnx {
class OpSchema;
}

namespace syclone::interchange {

/// `schema` is null for an operator outside the standard.
ir::Apply translate_operator(const onnx::NodeProto& node, const onnx::OpSchema* schema,
                             const DialectPtr& dialect);

/// For the tensor of a `Constant` node, or an initializer of a graph within a node.
ir::Apply translate_constant(const ir::StoredTensor& stored, const DialectPtr& dialect);

/// Whether it holds quantised weights, which are no more for passes to read than others.
bool holds_codes(const ir::StoredTensor& tensor);

/// For a function of the model's own, or else the one that the standard defines the operator by.
ir::Invoke translate_call(const onnx::NodeProto& node, const onnx::OpSchema* schema,
                          const DialectPtr& dialect);

/// See `Mode::widens_float16`.
ir::Value widen_float16(ir::Value value);

}  // namespace syclone::interchange
