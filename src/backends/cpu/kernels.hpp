// What the tuned CPU kernels share, and the simple ones. Their bodies are compiled for each
// instruction set, and pick one at run time. No result depends on which thread runs which task.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "core/interrupt.hpp"
#include "ops/kernels/reduce.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::cpu {

/// Limits dispatch to `name` ("avx512", "avx2", "baseline") and below, or lifts the limit for "".
/// Returns the instruction set that is then in use. Call it before any weight is packed.
std::string select_instruction_set(const std::string& name);

/// Memory of the calling thread's own, which stays in its caches from task to task. The first call
/// may throw `Error`.
inline constexpr std::size_t scratch_bytes = std::size_t{8} << 20;
void* scratch_memory();

template <class T>
T* scratch() {
  static_assert(sizeof(T) <= scratch_bytes);
  return static_cast<T*>(scratch_memory());
}

/// Whether the scratch memory still holds what an earlier task of this launch left there, which the
/// calling thread also ran. A thread's tasks are mostly neighbours, and can build on each other.
bool resume_scratch(const void* kernel);

/// A thread calls this as it begins its part of a launch.
void forget_scratch();

/// What a window reads in the padding.
inline constexpr int max_zeros = 4096;
const float* zeros();

/// One of `parts` nearly equal shares of `extent`, which begin at multiples of `unit`.
struct Share {
  Share(std::int64_t part, std::int64_t parts, int extent, int unit) {
    const auto start = [&](std::int64_t index) {
      return static_cast<int>(
          std::min<std::int64_t>(index * ceil_div(extent, unit) / parts * unit, extent));
    };
    first = start(part);
    size = start(part + 1) - first;
  }

  int first;
  int size;
};

/// Cuts `total` items into tasks that are worth handing to another thread.
struct Chunks {
  Chunks(std::int64_t total, std::int64_t elements_per_item, int threads);

  [[nodiscard]] std::int64_t count() const { return ceil_div(total, size); }
  [[nodiscard]] std::int64_t begin(std::int64_t task) const { return task * size; }
  [[nodiscard]] std::int64_t end(std::int64_t task) const {
    return (task + 1) * size < total ? (task + 1) * size : total;
  }

  std::int64_t total;
  std::int64_t size;
};

/// Calls `body(first, end)` for parts of a loop whose length has no bound, and lets the run be
/// interrupted between them.
template <class Body>
[[gnu::always_inline]] inline void in_stages(std::int64_t count, const Body& body) {
  constexpr std::int64_t stage = 1 << 16;
  for (std::int64_t first = 0; first < count; first += stage) {
    if (first != 0) poll_interrupt();
    body(first, std::min(first + stage, count));
  }
}

/// A kernel whose tasks are ranges of independent items.
template <class Problem>
struct Chunked {
  Problem problem;
  Chunks chunks;

  [[nodiscard]] std::int64_t tasks() const { return chunks.count(); }
};

struct Stencil : Chunked<StencilProblem> {
  static constexpr int max_taps = 1024;

  Stencil(const StencilProblem& problem, int threads)
      : Chunked{problem,
                {problem.pixels, std::int64_t{problem.channels.value()} * problem.window.taps() / 4,
                 threads}} {}
  void run(std::int64_t task) const;
};

/// The transpose of a stencil, as `portable::Spread`. An item is a strip of one image's channels,
/// to which it adds one window after the other.
struct Spread : Chunked<StencilProblem> {
  static constexpr int strip = 64;

  Spread(const StencilProblem& problem, std::int32_t images, const float* image, int threads)
      : Chunked{problem,
                {std::int64_t{images} * ceil_div(problem.channels.value(), strip),
                 std::int64_t{problem.pixels} / images * strip, threads}},
        image(image) {}
  void run(std::int64_t task) const;

  const float* image;  ///< For a maximum.
};

/// As `portable::SumTaps`, in floats. The problem's output gets the sums, and a task is a part.
struct SumTaps {
  static constexpr int part_pixels = 128;

  [[nodiscard]] std::int64_t tasks() const { return ceil_div(problem.pixels, part_pixels); }
  void run(std::int64_t task) const;

  StencilProblem problem;
  const float* seed;
};

struct Normalize : Chunked<NormalizeProblem> {
  Normalize(const NormalizeProblem& problem, int threads)
      : Chunked{problem, {problem.rows, problem.columns, threads}} {}
  void run(std::int64_t task) const;
};

struct RmsNorm : Chunked<RmsNormProblem> {
  RmsNorm(const RmsNormProblem& problem, int threads)
      : Chunked{problem, {problem.rows, problem.columns, threads}} {}
  void run(std::int64_t task) const;
};

struct NormalizeGradient : Chunked<NormalizeGradientProblem> {
  NormalizeGradient(const NormalizeGradientProblem& problem, int threads)
      : Chunked{problem, {problem.forward.rows, problem.forward.columns, threads}} {}
  void run(std::int64_t task) const;
};

struct PartialSums : Chunked<PartialSumProblem> {
  PartialSums(const PartialSumProblem& problem, int threads)
      : Chunked{problem,
                {std::int64_t{problem.outer} * problem.parts(),
                 std::int64_t{problem.part_rows} * problem.inner, threads}} {}
  void run(std::int64_t task) const;
};

struct Reduce : Chunked<ReduceProblem> {
  static constexpr int strip = 64;  ///< An item is this many of the inner positions.

  Reduce(const ReduceProblem& problem, int threads)
      : Chunked{problem,
                {std::int64_t{problem.outer} * ceil_div(problem.inner, strip),
                 std::int64_t{problem.length} * (problem.inner < strip ? problem.inner : strip),
                 threads}} {}
  void run(std::int64_t task) const;
};

/// Measures the processor's rate of multiply-adds.
struct Peak {
  static constexpr std::int64_t task_fmas = 3 << 22;

  [[nodiscard]] std::int64_t tasks() const { return std::int64_t{64} * threads; }
  [[nodiscard]] double operations() const { return 2.0 * static_cast<double>(task_fmas * tasks()); }
  static void run(std::int64_t task);

  int threads;
};

}  // namespace syclone::cpu
