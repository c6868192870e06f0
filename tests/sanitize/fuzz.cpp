// Imports, plans and runs any bytes. All that may come of it is a result or an `Error`.
#include <onnx/onnx_pb.h>

#include <array>
#include <cstring>
#include <limits>
#include <random>

#include "feeds.hpp"

namespace {

/// Changes a model's meaning and keeps it well formed, which changing bytes seldom does.
class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void mutate(onnx::GraphProto& graph) {
    onnx::NodeProto* node = pick(*graph.mutable_node());
    if (node == nullptr) return;
    switch (random_() % 8) {
      case 0:
        if (auto* input = pick(*graph.mutable_input()))
          mutate(*input->mutable_type()->mutable_tensor_type());
        return;
      case 1:
        if (auto* tensor = pick(*graph.mutable_initializer())) mutate(*tensor);
        return;
      case 2:
        if (auto* input = pick(*node->mutable_input())) *input = any_name(graph);
        return;
      case 3: return node->add_input(any_name(graph));
      case 4: {
        static const std::vector<std::string> operators = syclone::supported_operators();
        const std::string& name = operators[random_() % operators.size()];
        const std::size_t dot = name.rfind('.');
        node->set_domain(dot == std::string::npos ? "" : name.substr(0, dot));
        node->set_op_type(name.substr(dot + 1));
        return node->clear_attribute();
      }
      default:
        if (auto* attribute = pick(*node->mutable_attribute())) mutate(*attribute);
    }
  }

 private:
  template <class List>
  typename List::value_type* pick(List& list) {
    return list.empty() ? nullptr : &list[static_cast<int>(random_() % list.size())];
  }

  std::int64_t number() {
    using Limits = std::numeric_limits<std::int64_t>;
    constexpr std::array<std::int64_t, 6> extremes{Limits::min(),   Limits::max(), 1LL << 31,
                                                   (1LL << 31) - 1, 1LL << 32,     -(1LL << 31)};
    return random_() % 5 == 0 ? extremes[random_() % extremes.size()]
                              : static_cast<std::int64_t>(random_() % 12) - 3;
  }

  std::string any_name(onnx::GraphProto& graph) {
    if (const auto* input = pick(*graph.mutable_input()); input != nullptr && random_() % 2 == 0)
      return input->name();
    if (const auto* tensor = pick(*graph.mutable_initializer());
        tensor != nullptr && random_() % 2 == 0)
      return tensor->name();
    const std::string* output = pick(*pick(*graph.mutable_node())->mutable_output());
    return output == nullptr || random_() % 2 == 0 ? "" : *output;
  }

  void mutate(onnx::TypeProto::Tensor& type) {
    auto& dims = *type.mutable_shape()->mutable_dim();
    const unsigned kind = random_() % 6;
    if (kind == 0) return type.set_elem_type(static_cast<int>(random_() % 27));
    if (kind == 1 || dims.empty()) return dims.Add()->set_dim_value(number());
    if (kind == 2) return dims.RemoveLast();
    kind == 3 ? pick(dims)->set_dim_param("n") : pick(dims)->set_dim_value(number());
  }

  void mutate(onnx::TensorProto& tensor) {
    const std::int64_t value = number();
    std::string& bytes = *tensor.mutable_raw_data();
    if (bytes.size() < sizeof value || random_() % 8 == 0) return tensor.add_dims(1);
    std::memcpy(&bytes[random_() % (bytes.size() / sizeof value) * sizeof value], &value,
                sizeof value);
  }

  void mutate(onnx::AttributeProto& attribute) {
    if (attribute.has_g()) mutate(*attribute.mutable_g());
    if (attribute.has_t()) mutate(*attribute.mutable_t());
    if (attribute.has_i()) attribute.set_i(number());
    if (attribute.has_f()) attribute.set_f(static_cast<float>(number()));
    if (auto* entry = pick(*attribute.mutable_ints())) *entry = number();
  }

  std::minstd_rand random_;
};

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t max_size, unsigned seed) {
  onnx::ModelProto model;
  if (seed % 4 == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, max_size);
  Mutator(seed).mutate(*model.mutable_graph());
  return model.SerializeToArray(data, static_cast<int>(max_size)) ? model.ByteSizeLong() : size;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const syclone::Session session(syclone::Graph::parse(std::as_bytes(std::span(data, size))),
                                   {.device = "cpu", .threads = 1});
    // A valid model may run for ever, so one that takes long is ended as Ctrl-C would end it.
    const syclone::RunOptions options{.poll = [] { throw syclone::Error("too slow"); }};
    (void)session.run_data({}, make_feeds(session, 3, 1e5), options);
  } catch (const syclone::Error&) {  // NOLINT(bugprone-empty-catch): refusing is right.
  }
  return 0;
}
