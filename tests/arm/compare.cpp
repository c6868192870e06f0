// Compares each tuned CPU kernel, under each method, with the portable kernels.
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <random>
#include <set>

#include "device/registry.hpp"
#include "ops/build.hpp"
#include "runtime/exec/engine.hpp"
#include "runtime/tuning/profiler.hpp"

namespace syclone {
namespace {

using ir::invoke;
using ir::Value;

/// A graph with seeded inputs and weights.
class Case {
 public:
  explicit Case(unsigned seed) : random_(seed) {}

  std::int64_t choose(const Shape& options) { return options[random_() % options.size()]; }

  Value weight(const Shape& shape, DType dtype = DType::float32) {
    return graph.constant(draw(shape, dtype));
  }

  Value input(const Shape& shape, DType dtype = DType::float32) {
    inputs.push_back(draw(shape, dtype));
    return graph.add_input({.dtype = dtype}, ir::to_dims(shape));
  }

  ir::Graph graph;
  std::vector<Tensor> inputs;
  Precision precision = Precision::fp32;

 private:
  /// Floats are eighths, which bfloat16 holds exactly.
  Tensor draw(const Shape& shape, DType dtype) {
    Tensor tensor = Tensor::empty(dtype, shape);
    for (std::int64_t index = 0; index < tensor.size(); ++index) {
      if (dtype == DType::float32) {
        tensor.data<float>()[index] = static_cast<float>(random_() % 17) / 8 - 1;
      } else {
        tensor.data<std::uint8_t>()[index] = random_() % 256;
      }
    }
    return tensor;
  }

  std::mt19937 random_;
};

Value convolve(Case& c, Value x, std::int64_t outputs, std::int64_t size, std::int64_t groups = 1) {
  const Value filter = c.weight({outputs, x.shape()[1].value() / groups, size, size});
  const Value y = invoke("Conv", {x, filter, c.weight({outputs})},
                         {{"group", groups}, {"pads", Shape(4, size / 2)}});
  return invoke("Relu", {y});
}

Value product(Case& c) {
  const std::int64_t k = c.choose({7, 64, 130});
  c.precision = c.choose({0, 1}) == 0 ? Precision::fp32 : Precision::bf16;
  const Value y =
      invoke("Gemm", {c.input({c.choose({1, 3, 20}), k}), c.weight({c.choose({5, 48, 70}), k})},
             {{"transB", std::int64_t{1}}});
  return invoke("Gelu", {y});
}

Value convolution(Case& c) {
  const Value y =
      convolve(c, c.input({1, c.choose({3, 18}), 9, 14}), c.choose({16, 37}), c.choose({3, 5}));
  return invoke("MaxPool", {y}, {{"kernel_shape", Shape{2, 2}}});
}

Value separable(Case& c) {
  const Value wide = convolve(c, c.input({1, 16, 8, c.choose({5, 15})}), 18, 1);
  return convolve(c, convolve(c, wide, 18, c.choose({3, 5}), 18), 7, 1);
}

Value attention(Case& c) {
  const std::int64_t keys = c.choose({9, 300});
  const Value scores = ops::matmul(c.input({2, c.choose({1, 25}), 12}), c.input({2, 12, keys}));
  const Value y =
      ops::matmul(invoke("Softmax", {scores + c.input({keys})}), c.input({2, keys, 22}));
  return invoke("LayerNormalization", {y, c.weight({22})}) + ops::mean(y, {1});
}

Value integers(Case& c) {
  const DType dtype = c.choose({0, 1}) == 0 ? DType::uint8 : DType::int8;
  const auto number = [&](double value, DType type) { return c.graph.scalar(value, type); };
  const Value x = c.input({1, c.choose({3, 24}), 6, 7}, dtype);
  const Value w = c.weight({c.choose({8, 35}), x.shape()[1].value(), 3, 3}, DType::int8);
  const Value one = number(1, DType::float32);
  const Value y = invoke("QLinearConv",
                         {x, one, number(5, dtype), w, one,
                          number(static_cast<double>(c.choose({0, 0, 3})), DType::int8),
                          number(4096, DType::float32), number(60, dtype)},
                         {{"pads", Shape(4, 1)}});
  return ops::as_float(y);
}

Value four_bits(Case& c) {
  const std::int64_t n = c.choose({7, 70});
  return invoke(
      "com.microsoft.MatMulNBits",
      {c.input({c.choose({1, 9}), 96}), c.weight({n, 3, 16}, DType::uint8), c.weight({n, 3})},
      {{"K", std::int64_t{96}}, {"N", n}, {"block_size", std::int64_t{32}}});
}

std::pair<Tensor, std::vector<KernelRecord>> run(const Case& c, const char* kernels,
                                                 const runtime::Methods& methods) {
  setenv("SYCLONE_KERNELS", kernels, 1);  // NOLINT(concurrency-mt-unsafe): workers read none.
  runtime::Engine engine(c.graph, open_device({}),
                         {3, c.precision, std::make_shared<runtime::Methods>(methods)});
  runtime::Profiler profiler;
  const auto allocate = [&](std::size_t, const auto& output) { return engine.allocate(output); };
  const Tensor result = engine.run(c.inputs, {0}, allocate).front();
  return {result, profiler.take_records()};
}

bool is_close(const Tensor& actual, const Tensor& expected) {
  double error = 0;
  double size = 0;
  for (std::int64_t index = 0; index < expected.size(); ++index) {
    error = std::hypot(error, actual.data<float>()[index] - expected.data<float>()[index]);
    size = std::hypot(size, expected.data<float>()[index]);
  }
  return error <= 2e-5 * size;
}

int compare_all() {
  constexpr std::size_t most_methods = 8;
  constexpr unsigned seeds = 10;
  std::set<std::string> launched;
  int failures = 0;
  for (const auto build : {product, convolution, separable, attention, integers, four_bits}) {
    for (unsigned seed = 0; seed < seeds; ++seed) {
      Case c(seed);
      c.graph.add_output({}, build(c));
      const Tensor expected = run(c, "portable", {}).first;
      runtime::Methods methods;
      for (std::size_t turn = 1; turn <= most_methods; ++turn) {
        const auto [actual, records] = run(c, "tuned", methods);
        const bool is_right = is_close(actual, expected);
        failures += is_right ? 0 : 1;
        for (const KernelRecord& record : records) {
          launched.insert(record.kernel);
          for (const char* words : {"bfloat16 pairs", "int16 pairs", "int8 quads"}) {
            if (record.problem.find(words) != std::string::npos) launched.insert(words);
          }
          if (!is_right)
            std::cout << "wrong with seed " << seed << ": " << record.kernel << ' '
                      << record.problem << ' ' << record.method << '\n';
          if (turn < record.methods.size()) methods[record.problem] = record.methods[turn];
        }
      }
    }
  }
  std::cout << concat(open_device({}).info().description, ": ", failures, " failures in ", launched,
                      "\n");
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace syclone

int main() { return syclone::compare_all(); }
