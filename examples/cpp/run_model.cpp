// Runs a model whose inputs are float32 on ones, and prints its first output.
#include <algorithm>
#include <iostream>
#include <span>
#include <syclone/syclone.hpp>

int main(int count, char** arguments) try {
  if (count != 3) throw syclone::Error("usage: run_model MODEL.onnx DEVICE");
  const syclone::Session session(arguments[1], {.device = arguments[2]});

  syclone::Tensors feeds;
  for (const syclone::TensorInfo& input : session.inputs()) {
    syclone::Shape shape;
    for (const auto& extent : input.shape) {
      const auto* size = std::get_if<std::int64_t>(&extent);
      shape.push_back(size != nullptr ? *size : 1);
    }
    const auto& ones = feeds[input.name] = syclone::Tensor::empty(syclone::DType::float32, shape);
    std::fill_n(ones.data<float>(), ones.size(), 1.0F);
  }

  const auto output = syclone::copy_to(session.run({}, feeds).front(), syclone::DeviceId{});
  if (output.dtype() != syclone::DType::float32) throw syclone::Error("the output is not float32");
  for (const float value : std::span(output.data<float>(), output.size()))
    std::cout << value << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
