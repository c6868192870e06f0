// Runs a model of one float input in ONNX Runtime, on Syclone's provider, and prints its first
// output.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <iostream>
#include <span>
#include <string>
#include <vector>

int main(int count, char** arguments) try {
  if (count != 3) throw std::invalid_argument("usage: in_onnxruntime MODEL DEVICE");
  Ort::Env environment;
  environment.RegisterExecutionProviderLibrary("syclone", SYCLONE_PLUGIN);
  std::vector<Ort::ConstEpDevice> entries = environment.GetEpDevices();
  std::erase_if(entries, [](Ort::ConstEpDevice entry) {
    return entry.EpName() != std::string("SycloneExecutionProvider");
  });
  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(
      environment, entries, std::unordered_map<std::string, std::string>{{"device", arguments[2]}});
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  Ort::Session session(environment, arguments[1], options);

  std::vector<std::int64_t> shape =
      session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::ranges::replace(shape, -1, 1);
  Ort::Value x = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                                 shape.size());
  std::fill_n(x.GetTensorMutableData<float>(), x.GetTensorTypeAndShapeInfo().GetElementCount(),
              1.0F);

  Ort::IoBinding binding(session);
  binding.BindInput(session.GetInputNames().front().c_str(), x);
  binding.BindOutput(session.GetOutputNames().front().c_str(),
                     Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
  session.Run({}, binding);
  const Ort::Value y = std::move(binding.GetOutputValues().front());
  for (const float value :
       std::span(y.GetTensorData<float>(), y.GetTensorTypeAndShapeInfo().GetElementCount()))
    std::cout << value << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
