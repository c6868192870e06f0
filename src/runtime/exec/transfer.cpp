// Moving tensors between devices.
#include "runtime/exec/transfer.hpp"
#include "core/error.hpp"
#include "device/registry.hpp"
#include "ops/elementwise/map.hpp"
#include "runtime/plan/plan.hpp"

namespace syclone {
namespace {

View view_in(runtime::PlanBuilder& builder, const Tensor& tensor) {
  const std::shared_ptr<void> base(std::shared_ptr<void>(),
                                   tensor.data<std::byte>() - misalignment(tensor.data()));
  return builder.resident({base, tensor.dtype(), layout_of(tensor)});
}

/// A dense copy on the tensor's own device.
Tensor gather(const Tensor& tensor) {
  Tensor dense(open_device(tensor.device()).allocate(tensor.bytes()), tensor.dtype(),
               tensor.shape(), tensor.device());
  runtime::copy_into(tensor, dense);
  return dense;
}

}  // namespace

void runtime::copy_into(const Tensor& from, const Tensor& to) {
  from.wait();
  if (to.size() == 0) return;
  const Tensor source = from.device() == to.device() ? from : copy_to(from, to.device());
  Device& device = open_device(to.device());
  const auto queue = device.make_queue(1);
  PlanBuilder builder(device, *queue, device.target(1));
  const View result = view_in(builder, to);
  ops::copy(builder, view_in(builder, source), result);
  builder.compute(result);
}

Tensor runtime::corner_of(const Tensor& whole, const Shape& shape) {
  Tensor corner({std::make_shared<Tensor>(whole), whole.data()}, whole.dtype(), shape,
                whole.device(), whole.strides());
  corner.set_producer(whole.producer());
  return corner;
}

Tensor copy_to(const Tensor& tensor, DeviceId device) {
  constexpr DeviceId host;
  if (tensor.texts_) return tensor;  // Nothing can change them.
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
