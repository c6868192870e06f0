#include "onnx/io/parse.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <functional>

#include "core/error.hpp"
#include "onnx/io/external.hpp"
#include "onnx/io/tensors.hpp"

namespace syclone::interchange {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

void check(bool is_sound) {
  require(is_sound, "it is not an ONNX model, is cut short, or nests graphs more than 30 deep");
}

/// Descends into the messages that are large enough to have a large tensor in them. Each function
/// reads up to the input's limit.
class Parser {
 public:
  Parser(io::CodedInputStream& input, Store& store) : input_(input), store_(store) {}

  void parse(onnx::ModelProto& model) {
    parse_except(model, {{model.kGraphFieldNumber, [&] { parse(*model.mutable_graph()); }},
                         {model.kFunctionsFieldNumber, [&] { parse(*model.add_functions()); }}});
  }

 private:
  /// A field, and what reads each of its values.
  struct Part {
    int field;
    std::function<void()> take;
  };

  void parse(onnx::FunctionProto& function) {
    parse_except(function, {{function.kNodeFieldNumber, [&] { parse(*function.add_node()); }}});
  }

  void parse(onnx::GraphProto& graph) {
    parse_except(graph, {{graph.kNodeFieldNumber, [&] { parse(*graph.add_node()); }},
                         {graph.kInitializerFieldNumber,
                          [&] { parse(*graph.add_initializer(), "initializer"); }}});
  }

  void parse(onnx::NodeProto& node) {
    parse_except(node, {{node.kAttributeFieldNumber, [&] { parse(*node.add_attribute()); }}});
  }

  void parse(onnx::AttributeProto& attribute) {
    parse_except(attribute,
                 {{attribute.kTFieldNumber, [&] { parse(*attribute.mutable_t(), "tensor"); }},
                  {attribute.kGFieldNumber, [&] { parse(*attribute.mutable_g()); }}});
  }

  void parse(onnx::TensorProto& tensor, std::string_view role) {
    const bool is_large = has_much_left();
    std::optional<Tensor> raw_data;
    const auto read_raw_data = [&] {
      raw_data = Tensor::empty(DType::uint8, {input_.BytesUntilLimit()});
      check(input_.ReadRaw(raw_data->data(), input_.BytesUntilLimit()));
    };
    parse_except(tensor, {{tensor.kRawDataFieldNumber, read_raw_data}});
    if (!is_large || is_external(tensor)) return;
    blaming(concat(role, " '", tensor.name(), "'"), [&] {
      store_.hold(tensor, raw_data ? adopt_tensor(tensor, *raw_data) : read_stored(tensor, store_));
    });
  }

  [[nodiscard]] bool has_much_left() const {
    return input_.BytesUntilLimit() >= large_tensor_bytes;
  }

  void parse_except(google::protobuf::MessageLite& message, std::initializer_list<Part> parts) {
    if (!has_much_left())
      return check(message.MergeFromCodedStream(&input_) && input_.BytesUntilLimit() == 0);
    check(input_.IncrementRecursionDepth());
    std::string others;
    {
      io::StringOutputStream stream(&others);
      io::CodedOutputStream output(&stream);
      while (input_.BytesUntilLimit() > 0) {
        const std::uint32_t tag = input_.ReadTag();
        const Part* part = std::ranges::find(parts, Wire::GetTagFieldNumber(tag), &Part::field);
        if (part == parts.end() || Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
          check(Wire::SkipField(&input_, tag, &output));
          continue;
        }
        int size = 0;
        check(input_.ReadVarintSizeAsInt(&size) && size <= input_.BytesUntilLimit());
        const auto outer = input_.PushLimit(size);
        part->take();
        input_.PopLimit(outer);
      }
    }
    check(message.MergeFromString(others));
    input_.DecrementRecursionDepth();
  }

  io::CodedInputStream& input_;
  Store& store_;
};

}  // namespace

onnx::ModelProto parse_model(io::ZeroCopyInputStream& stream, int size, Store& store) {
  io::CodedInputStream input(&stream);
  std::ignore = input.PushLimit(size);
  onnx::ModelProto model;
  Parser(input, store).parse(model);
  check(model.has_graph());
  return model;
}

}  // namespace syclone::interchange
