#include "onnx/io/parse.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <functional>

#include "core/error.hpp"

namespace syclone::interchange {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

void check(bool is_sound) {
  require(is_sound, "it is not an ONNX model, is cut short, or nests graphs more than 30 deep");
}

/// Parses up to the input's limit into `message`, but leaves each value of one field to `take`,
/// which must read up to the limit that it is then given.
void parse_except(io::CodedInputStream& input, google::protobuf::MessageLite& message, int field,
                  const std::function<void()>& take) {
  std::string others;
  {
    io::StringOutputStream stream(&others);
    io::CodedOutputStream output(&stream);
    while (input.BytesUntilLimit() > 0) {
      const std::uint32_t tag = input.ReadTag();
      if (tag != Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED)) {
        check(Wire::SkipField(&input, tag, &output));
        continue;
      }
      int size = 0;
      check(input.ReadVarintSizeAsInt(&size) && size <= input.BytesUntilLimit());
      const auto outer = input.PushLimit(size);
      take();
      input.PopLimit(outer);
    }
  }
  check(message.MergeFromString(others));
}

}  // namespace

ParsedModel parse_model(io::ZeroCopyInputStream& stream, int size) {
  io::CodedInputStream input(&stream);
  std::ignore = input.PushLimit(size);
  ParsedModel model;
  parse_except(input, model.proto, onnx::ModelProto::kGraphFieldNumber, [&] {
    onnx::GraphProto& graph = *model.proto.mutable_graph();
    parse_except(input, graph, onnx::GraphProto::kInitializerFieldNumber, [&] {
      const int position = graph.initializer_size();
      parse_except(input, *graph.add_initializer(), onnx::TensorProto::kRawDataFieldNumber, [&] {
        const Tensor bytes = Tensor::empty(DType::uint8, {input.BytesUntilLimit()});
        check(input.ReadRaw(bytes.data(), input.BytesUntilLimit()));
        model.raw_data[position] = bytes;
      });
    });
  });
  check(model.proto.has_graph());
  return model;
}

}  // namespace syclone::interchange
