#include <algorithm>
#include <string_view>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/primitives/strided_map.hpp"
#include "backends/nvidia/generated/map.hpp"

namespace syclone::cuda {
namespace {

/// A smaller map would have to run some ten thousand times to pay for its compilation.
constexpr std::uint32_t min_elements = 1 << 14;
constexpr std::uint32_t large_elements = 1 << 22;

template <class Kernel>
bool is(const Launch& launch) {
  return std::string_view(launch.symbol()) == typeid(Kernel).name();
}

/// Each of the interpreters is a `MapProblem` and no more.
const MapProblem& problem_of(const Launch& launch) {
  return *static_cast<const MapProblem*>(launch.kernel());
}

MapKey::Operand describe(const void* data, DType type, const Indexer& at, int width) {
  const auto is_whole = [&](const Indexer::Axis& axis) { return axis.stride % width == 0; };
  const int bytes = std::min<int>(width * size_of(type), vector_bytes);
  const bool is_vector = at.axes[0].stride == 1 &&
                         reinterpret_cast<std::uintptr_t>(data) % bytes == 0 &&
                         std::all_of(at.axes.begin() + 1, at.axes.end(), is_whole);
  using enum MapKey::Access;
  return {type, is_vector ? vector : at.axes[0].stride == 0 ? broadcast : strided, at.outermost};
}

/// Whether an operand is broadcast along some axis, and so comes from a cache.
bool repeats(const Indexer& at) {
  return std::any_of(at.axes.begin(), at.axes.begin() + at.outermost + 1,
                     [](const Indexer::Axis& axis) { return axis.stride == 0; });
}

/// Runs must not cross the end of any operand's innermost axis, and must be written in one piece.
bool allows_runs(const MapProblem& p, int width) {
  const auto holds_runs = [&](const Indexer& at) { return at.axes[0].extent.value() % width == 0; };
  return holds_runs(p.output_at) &&
         describe(p.output.data, p.output.type, p.output_at, width).access ==
             MapKey::Access::vector &&
         std::ranges::all_of(p.inputs, [&](const MapProblem::Input& input) {
           return !input.source || holds_runs(input.at);
         });
}

}  // namespace

std::optional<MapKey> MapKey::of(const Launch& launch) {
  MapKey key;
  const bool moves_quads = is<gpu::ShortMap>(launch) || is<gpu::LongMap>(launch);
  if (moves_quads || is<gpu::StridedMap<float>>(launch)) {
    key.arithmetic = DType::float32;
  } else if (is<gpu::StridedMap<double>>(launch)) {
    key.arithmetic = DType::float64;
  } else if (is<gpu::StridedMap<std::int64_t>>(launch)) {
    key.arithmetic = DType::int64;
  } else {
    return std::nullopt;
  }
  const MapProblem& p = problem_of(launch);
  if (p.count < min_elements) return std::nullopt;

  int widest = size_of(p.output.type);
  bool has_wide_type = widest == 8;
  int streamed = 0;  // Bytes for each element.
  for (const MapProblem::Input& input : p.inputs) {
    if (!input.source) continue;
    const int size = size_of(input.source.type);
    has_wide_type = has_wide_type || size == 8;
    if (repeats(input.at)) continue;
    widest = std::max(widest, size);
    streamed += size;
  }
  // The elements that a work-item has in flight. With too few bytes, latency bounds a large map.
  const int elements = has_wide_type ? 4 : streamed <= 2 && p.count >= large_elements ? 16 : 8;
  key.width = std::min<int>({vector_bytes / widest, elements, 8});
  while (key.width > 1 && !allows_runs(p, key.width)) key.width /= 2;
  key.runs = elements / key.width;

  key.output = describe(p.output.data, p.output.type, p.output_at, key.width);
  for (std::size_t index = 0; const MapProblem::Input& input : p.inputs) {
    if (input.source)
      key.inputs.at(index) = describe(input.source.data, input.source.type, input.at, key.width);
    ++index;
  }
  key.length = p.program.length;
  key.settles_nans = moves_quads || key.length > 1;
  std::ranges::transform(p.program.steps, key.steps.begin(), [&](const Program::Step& step) {
    return Step{step.fn,
                step.swapped,
                step.from,
                step.index,
                step.save_to,
                key.arithmetic == DType::int64 ? static_cast<std::int64_t>(step.constant) : 0};
  });
  return key;
}

Grid MapKey::grid(const Launch& launch) const {
  return {ceil_div<std::int64_t>(problem_of(launch).count, group_size * width * runs), group_size};
}

}  // namespace syclone::cuda
