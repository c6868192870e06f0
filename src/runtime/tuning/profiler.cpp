#include "runtime/tuning/profiler.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "device/peak.hpp"
#include "ops/build.hpp"
#include "runtime/exec/engine.hpp"

namespace syclone::runtime {
namespace {

thread_local Profiler* innermost = nullptr;

/// The shortest of as many calls as fit into a fifth of a second, and of at least two.
double best_seconds(const std::function<double()>& time) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  double best = time();
  do {
    best = std::min(best, time());
  } while (std::chrono::steady_clock::now() < deadline);
  return best;
}

/// The best rate among the main kernels of `compute`, on a square matrix of ones.
double measure_rate(Device& device, const Settings& settings, std::int64_t size,
                    double KernelRecord::* work, ir::Value (*compute)(ir::Value)) {
  const auto run = [&](Engine& engine, std::span<const Tensor> inputs) {
    const auto allocate = [&](std::size_t, const Plan::Output& output) {
      return engine.allocate(output);
    };
    return engine.run(inputs, {0}, allocate);
  };
  ir::Graph fill;
  fill.add_output({}, ops::filled(fill, 1, DType::float32, {size, size}));
  Engine filler(fill, device, settings);
  const std::vector<Tensor> matrix = run(filler, {});

  ir::Graph graph;
  graph.add_output({}, compute(graph.add_input({.dtype = DType::float32}, {size, size})));
  Engine engine(graph, device, settings);
  return 1 / best_seconds([&] {
           Profiler profiler;
           run(engine, matrix);
           const std::vector<KernelRecord> kernels = profiler.take_records();
           const double most = std::ranges::max(kernels, {}, work).*work;
           double best = std::numeric_limits<double>::infinity();
           for (const KernelRecord& kernel : kernels) {
             if (kernel.*work > most / 4) best = std::min(best, kernel.seconds / kernel.*work);
           }
           return best;
         });
}

}  // namespace

Profiler::Profiler() : outer_(std::exchange(innermost, this)) {}
Profiler::~Profiler() { innermost = outer_; }
Profiler* Profiler::current() { return innermost; }

void Profiler::run(Queue& queue, const Plan& plan, std::span<const Launch> launches,
                   const Addresses& addresses) {
  using Clock = std::chrono::steady_clock;
  const auto is_host_driven = [&](std::size_t step) {
    return static_cast<bool>(plan.steps[step].procedure);
  };
  for (std::size_t step = 0; step < launches.size();) {
    std::size_t end = step;
    while (end < launches.size() && !is_host_driven(end)) ++end;
    std::vector<double> seconds;
    if (end > step) {
      seconds = queue.time(launches.subspan(step, end - step));
    } else {
      const Clock::time_point start = Clock::now();
      plan.submit(queue, launches.subspan(step, 1), addresses, step);
      queue.wait();
      seconds = {std::chrono::duration<double>(Clock::now() - start).count()};
    }
    for (const double time : seconds) records_.emplace_back(plan.describe(step++)).seconds = time;
  }
}

Roofline measure_roofline(Device& device, const Settings& settings) {
  const Target target = device.target(settings.threads);
  Roofline roofline;
  if (const auto peak = peak_launch(target, target)) {
    const auto queue = device.make_queue(settings.threads);
    roofline.operations_per_second =
        peak->operations / best_seconds([&] { return queue->time({&peak->launch, 1}).front(); });
  } else {
    // Tiles in fast local memory reach their peak only in a product that is too slow elsewhere.
    const std::int64_t size = target.local_memory_is_fast ? 8192 : 512;
    roofline.operations_per_second = measure_rate(device, settings, size, &KernelRecord::operations,
                                                  [](ir::Value x) { return ops::matmul(x, x); });
  }
  constexpr std::int64_t beyond_caches = 8192;
  // Work-items share a row in a reduction, which suits a GPU, and do not in a product.
  roofline.bytes_per_second =
      std::max(measure_rate(device, settings, beyond_caches, &KernelRecord::bytes,
                            [](ir::Value x) { return ops::reduce(Fn::add, x, {1}); }),
               measure_rate(device, settings, beyond_caches, &KernelRecord::bytes, [](ir::Value x) {
                 return ops::matmul(ops::narrow(x, 0, 0, 1), ops::swap_last(x));
               }));
  return roofline;
}

}  // namespace syclone::runtime
