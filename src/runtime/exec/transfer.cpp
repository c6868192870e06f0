// Moving tensors between devices.
#include "core/error.hpp"
#include "device/registry.hpp"
#include "ops/elementwise/map.hpp"
#include "runtime/plan/plan.hpp"

namespace syclone {
namespace {

/// A dense copy on the tensor's own device.
Tensor gather(const Tensor& tensor) {
  Device& device = open_device(tensor.device());
  const auto queue = device.make_queue(1);
  runtime::PlanBuilder builder(device, *queue, device.target(1));
  const std::shared_ptr<void> base(std::shared_ptr<void>(),
                                   tensor.data<std::byte>() - misalignment(tensor.data()));
  const View dense = builder.allocate(tensor.dtype(), tensor.shape());
  ops::copy(builder, builder.resident({base, tensor.dtype(), layout_of(tensor)}), dense);
  return {builder.compute(dense).memory, tensor.dtype(), tensor.shape(), tensor.device()};
}

}  // namespace

Tensor copy_to(const Tensor& tensor, DeviceId device) {
  constexpr DeviceId host;
  tensor.wait();
  Tensor source = tensor.is_dense() ? tensor : gather(tensor);
  if (source.device() == device && !tensor.is_dense()) return source;
  const auto step = [&](DeviceId to) {
    const Tensor copy(open_device(to).allocate(source.bytes()), source.dtype(), source.shape(), to);
    const auto queue = open_device(to == host ? source.device() : to).make_queue(1);
    queue->copy(copy.data(), source.data(), source.bytes());
    queue->wait();
    source = copy;
  };
  if (source.device() != device && source.device() != host && device != host) step(host);
  step(device);
  return source;
}

void order_streams(DeviceId device, Stream producer, std::optional<Stream> consumer) {
  open_device(device).order_streams(producer, consumer);
}

}  // namespace syclone
