#include "onnx/trace/loops.hpp"

#include <algorithm>
#include <limits>

#include "core/interrupt.hpp"
#include "core/scalar.hpp"
#include "onnx/trace/containers.hpp"
#include "onnx/io/ports.hpp"

namespace syclone::interchange {
namespace {

/// Another view of a tensor's memory.
Tensor view(const Tensor& tensor, const Layout& layout) {
  const std::int64_t offset = layout.size() == 0 ? 0 : layout.offset * size_of(tensor.dtype());
  return {{std::make_shared<Tensor>(tensor), tensor.data<std::byte>() + offset},
          tensor.dtype(),
          layout.shape,
          tensor.device(),
          layout.strides};
}

/// The part of `tensor` at `index` along `axis`, without that axis.
Tensor select(const Tensor& tensor, std::int64_t axis, std::int64_t index) {
  Layout layout = Layout{tensor.shape(), tensor.strides()}.sliced(axis, index, 1);
  layout.shape.erase(layout.shape.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
  return view(tensor, layout);
}

/// Joins what the iterations gave for the body's output `declared`, along a new `axis`.
Tensor join(const Sequence& parts, std::int64_t axis, const onnx::ValueInfoProto& declared,
            ir::Executor& executor) {
  Tensor stacked;
  if (parts.empty()) {
    const TensorInfo info = read_port(declared);
    Shape shape{0};
    for (const auto& extent : info.shape)
      shape.push_back(extent.index() == 0 ? std::get<0>(extent) : 0);
    stacked = Tensor::empty(info.dtype, shape);
  } else {
    stacked = executor.stack(parts);
  }
  const std::int64_t rank = std::ssize(stacked.shape());
  Axes order = all_axes(rank);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + normalize_axis(axis, rank) + 1);
  return view(stacked, Layout{stacked.shape(), stacked.strides()}.transposed(order));
}

/// Moves the results from `first` on to the ends of `collected`.
void collect(std::vector<Datum>& results, std::size_t first, std::vector<Sequence>& collected) {
  for (std::size_t index = 0; index < collected.size(); ++index)
    collected[index].push_back(item_in(results[first + index]));
  results.resize(first);
}

std::vector<Datum> scan_once(const onnx::NodeProto& node, std::string_view directions,
                             std::vector<Datum> values, const Iteration& iterate,
                             ir::Executor& executor) {
  const onnx::GraphProto& body = subgraph(node, "body");
  const std::int64_t count = find_attribute(node, "num_scan_inputs")->i();
  require(0 < count && count <= std::ssize(values) && body.input_size() == std::ssize(values) &&
              body.output_size() >= std::ssize(values) - count,
          "its inputs do not fit num_scan_inputs and its body");
  const std::size_t carried = values.size() - count;
  Sequence scanned;
  Axes axes;
  for (std::size_t index = carried; index < values.size(); ++index) {
    const Shape& shape = scanned.emplace_back(item_in(values[index])).shape();
    axes.push_back(
        normalize_axis(list_entry(node, "scan_input_axes", axes.size()), std::ssize(shape)));
    require(shape[axes.back()] == scanned.front().shape()[axes.front()],
            "the inputs to scan differ in length");
  }
  values.resize(carried);

  std::vector<Sequence> collected(body.output_size() - carried);
  const std::int64_t length = scanned.front().shape()[axes.front()];
  for (std::int64_t step = 0; step < length; ++step) {
    for (std::size_t index = 0; index < scanned.size(); ++index) {
      values.emplace_back(
          select(scanned[index], axes[index],
                 list_entry(node, directions, index) != 0 ? length - 1 - step : step));
    }
    values = iterate(std::move(values));
    collect(values, carried, collected);
    poll_interrupt();
  }
  for (std::size_t index = 0; index < collected.size(); ++index) {
    if (list_entry(node, "scan_output_directions", index) != 0)
      std::ranges::reverse(collected[index]);
    values.emplace_back(join(collected[index], list_entry(node, "scan_output_axes", index),
                             body.output(static_cast<int>(carried + index)), executor));
  }
  return values;
}

/// In opset 8 all inputs have a batch axis, after a first one that holds the sequences' lengths.
std::vector<Datum> scan_batches(const onnx::NodeProto& node, std::vector<Datum> inputs,
                                const Iteration& iterate, ir::Executor& executor) {
  require(inputs.front().index() == 0, "sequence_lens is not supported");
  inputs.erase(inputs.begin());
  std::int64_t batch = -1;
  for (const Datum& input : inputs) {
    const Shape& shape = item_in(input).shape();
    require(!shape.empty() && (batch < 0 || shape.front() == batch),
            "its inputs have no common batch axis");
    batch = shape.front();
  }
  std::vector<Sequence> collected(subgraph(node, "body").output_size());
  for (std::int64_t item = 0; item < batch; ++item) {
    std::vector<Datum> values;
    for (const Datum& input : inputs) values.emplace_back(select(item_in(input), 0, item));
    values = scan_once(node, "directions", std::move(values), iterate, executor);
    collect(values, 0, collected);
  }
  std::vector<Datum> results;
  for (const auto& declared : subgraph(node, "body").output())
    results.emplace_back(join(collected[results.size()], 0, declared, executor));
  return results;
}

}  // namespace

std::int64_t list_entry(const onnx::NodeProto& node, std::string_view name, std::size_t index) {
  const onnx::AttributeProto* list = find_attribute(node, name);
  require(list == nullptr || std::cmp_less(index, list->ints_size()), name, " is too short");
  return list == nullptr ? 0 : list->ints(static_cast<int>(index));
}

std::int64_t read_number(const Tensor& tensor, ir::Executor& executor) {
  require(tensor.size() == 1 && !is_float(tensor.dtype()), "expected one integer or bool, but got ",
          tensor.dtype(), tensor.shape());
  const Tensor host = tensor.device() == DeviceId{} ? tensor : executor.read(tensor);
  return syclone::Source{host.data(), host.dtype()}.load<std::int64_t>(0);
}

Tensor make_number(std::int64_t number, DType dtype) {
  Tensor tensor = Tensor::empty(dtype, {});
  Sink{tensor.data(), dtype}.store(0, number);
  return tensor;
}

std::vector<Datum> run_loop(const onnx::NodeProto& node, std::vector<Datum> inputs,
                            const Iteration& iterate, ir::Executor& executor) {
  const onnx::GraphProto& body = subgraph(node, "body");
  inputs.resize(std::max<std::size_t>(inputs.size(), 2));
  const std::size_t carried = inputs.size() - 2;
  require(body.input_size() == std::ssize(inputs) && std::cmp_greater(body.output_size(), carried),
          "its inputs do not fit its body");
  const bool has_count = inputs[0].index() != 0;
  const bool has_condition = inputs[1].index() != 0;
  const std::int64_t count = has_count ? read_number(item_in(inputs[0]), executor)
                                       : std::numeric_limits<std::int64_t>::max();

  // The condition, and then the carried values.
  std::vector<Datum> values(std::make_move_iterator(inputs.begin() + 1),
                            std::make_move_iterator(inputs.end()));
  if (!has_condition) values.front() = make_number(1, DType::boolean);
  std::vector<Sequence> collected(body.output_size() - 1 - carried);
  for (std::int64_t step = 0; step < count; ++step) {
    if ((has_condition || !has_count) && read_number(item_in(values.front()), executor) == 0) break;
    values.emplace(values.begin(), make_number(step, DType::int64));
    values = iterate(std::move(values));
    collect(values, 1 + carried, collected);
    poll_interrupt();
  }
  values.erase(values.begin());
  for (const Sequence& parts : collected)
    values.emplace_back(join(parts, 0, body.output(static_cast<int>(values.size()) + 1), executor));
  return values;
}

std::vector<Datum> run_scan(const onnx::NodeProto& node, int opset, std::vector<Datum> inputs,
                            const Iteration& iterate, ir::Executor& executor) {
  return opset < 9 ? scan_batches(node, std::move(inputs), iterate, executor)
                   : scan_once(node, "scan_input_directions", std::move(inputs), iterate, executor);
}

}  // namespace syclone::interchange
