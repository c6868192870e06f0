#include "api/check/models.hpp"

#include <array>
#include <string>

#include "core/scalar.hpp"
#include "ir/gradient.hpp"
#include "ops/build.hpp"
#include "ops/kernels/math.hpp"

namespace syclone::check {
namespace {

using namespace ops;
using Integers = std::vector<std::int64_t>;

// At a size of one, no extent is whole tiles.

Value dense_layer(Sample& s, std::int64_t rows, std::int64_t width) {
  const Value y = matmul(s.input({rows, width}), s.weight({width, width}));
  return invoke("Gelu", {y + s.weight({width})});
}

Value packed_layer(Sample& s, std::int64_t rows, std::int64_t size) {
  constexpr std::int64_t block = 32;
  const std::int64_t blocks = 9 * size;
  const std::int64_t columns = 136 * size;
  return invoke(
      "com.microsoft.MatMulNBits",
      {s.input({rows, blocks * block}), s.weight({columns, blocks, block / 2}, DType::uint8),
       s.weight({columns * blocks})},
      {{"K", blocks * block}, {"N", columns}, {"bits", 4L}, {"block_size", block}});
}

Value convolve(Value image, Value filter, std::int64_t groups = 1) {
  return invoke("Conv", {image, filter}, {{"pads", Integers(4, 1)}, {"group", groups}});
}

Value convolution(Sample& s, std::int64_t size) {
  const std::int64_t channels = 24 * size;
  return invoke(
      "Relu", {convolve(s.input({size, channels, 19, 23}), s.weight({channels, channels, 3, 3}))});
}

Value filter_gradient(Sample& s, std::int64_t size) {
  const Value filter = s.input({40, 16 * size, 3, 3});
  const Value y = convolve(s.input({2, 16 * size, 13, 11}), filter);
  return ir::pull_back({y}, {s.input({2, 40, 13, 11})}, {filter}).front();
}

Value stencils(Sample& s, std::int64_t size) {
  const std::int64_t channels = 24 * size;
  const Value y = convolve(s.input({2, channels, 19, 23}), s.weight({channels, 1, 3, 3}), channels);
  return invoke("MaxPool", {y}, {{"kernel_shape", Integers{3, 3}}, {"strides", Integers{2, 2}}});
}

Value attention(Sample& s, std::int64_t queries, std::int64_t size, std::int64_t depth) {
  const Value q = s.input({1, 2 * size, queries, depth});
  const Value k = s.input({1, 2 * size, 150 * size, depth});
  const Value weights = invoke("Softmax", {matmul(q, swap_last(k)) * 0.5});
  return matmul(weights, s.input({1, 2 * size, 150 * size, depth}));
}

Value layer_norm(Sample& s, std::int64_t size) {
  const std::int64_t width = 260 * size;
  return invoke("LayerNormalization",
                {s.input({37 * size * size, width}), s.weight({width}), s.weight({width})});
}

Value element_wise(Sample& s, std::int64_t size) {
  const Value x = s.input({37 * size * size, 260 * size});
  return invoke("Tanh", {x * s.weight({260 * size})}) + invoke("Sigmoid", {x}) * x;
}

Value reductions(Sample& s, std::int64_t size) {
  const Value x = s.input({20 * size, 2100});
  return cumulate(Fn::add, x, 1) + reduce(Fn::add, x, {0}) + reduce(Fn::maximum, x, {1});
}

Value sort_and_scatter(Sample& s, std::int64_t size) {
  const Value keys = s.input({3000 * size});
  const Value order = sort_positions(unsqueeze(keys, {1}), extent(keys, 0), false);
  return add_slices(keys, flatten(order) / 3, gather(s.input({3000 * size}), flatten(order), 0), 0);
}

constexpr std::array all_models{
    Model{"product",
          [](Sample& s, std::int64_t size) { return dense_layer(s, 130 * size, 264 * size); }, true,
          true},
    Model{"product of one row",
          [](Sample& s, std::int64_t size) { return dense_layer(s, 1, 264 * size); }, true, true},
    Model{"4-bit product", [](Sample& s, std::int64_t size) { return packed_layer(s, 40, size); },
          true},
    Model{"4-bit product of few rows",
          [](Sample& s, std::int64_t size) { return packed_layer(s, 5, size); }, true},
    Model{"4-bit product of one row",
          [](Sample& s, std::int64_t size) { return packed_layer(s, 1, size); }, true},
    Model{"convolution", convolution, true, true},
    Model{"gradient of a filter", filter_gradient, true},
    Model{"attention",
          [](Sample& s, std::int64_t size) { return attention(s, 70 * size, size, 64); }, true,
          true},
    Model{"attention of wide heads",
          [](Sample& s, std::int64_t size) { return attention(s, 70, size, 120); }, true},
    Model{"attention of one query",
          [](Sample& s, std::int64_t size) { return attention(s, 1, size, 64); }, true},
    Model{"depthwise convolution and pooling", stencils, false},
    Model{"layer norm", layer_norm, false, true},
    Model{"element-wise chain", element_wise, false, true},
    Model{"reductions and a scan", reductions, false},
    Model{"sort, gather and scatter", sort_and_scatter, false},
};

}  // namespace

ir::Value Sample::input(const Shape& shape) {
  inputs.push_back(draw(shape, DType::float32));
  return graph.add_input({std::to_string(inputs.size()), DType::float32}, ir::to_dims(shape));
}

ir::Value Sample::weight(const Shape& shape, DType dtype) {
  return graph.constant(draw(shape, dtype));
}

Tensor Sample::draw(const Shape& shape, DType dtype) {
  Tensor tensor = Tensor::empty(dtype, shape);
  const Sink elements{tensor.data(), dtype};
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const std::uint64_t bits = split_mix(0, drawn_++);
    elements.store(index, is_float(dtype) ? static_cast<float>(bits % 17) / 8 - 1
                                          : static_cast<float>(bits % 256));
  }
  return tensor;
}

std::span<const Model> models() { return all_models; }

}  // namespace syclone::check
