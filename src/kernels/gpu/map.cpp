// Element-wise programs. A work-item runs each step on sixteen elements, which pays for decoding
// it and keeps four wide loads in flight. Only the accumulator and one operand are in registers;
// slots, whose indices are data, are in local memory.
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/gpu/entry.hpp"
#include "kernels/gpu/floats.hpp"
#include "kernels/gpu/kernels.hpp"

namespace syclone::gpu {
namespace {

constexpr int quads = Map::quads_per_item;
using Values = std::array<Quad, quads>;
using Indices = std::array<std::uint32_t, quads>;
using Positions = std::array<std::int32_t, quads>;

/// `Indexer::operator()` for several indices, which share the reading of each axis.
Positions locate(const Indexer& at, Indices indices) {
  Positions positions{};
#pragma nounroll
  for (int axis = 0; axis < at.outermost; ++axis) {
    const Indexer::Axis along = at.axes[axis];
#pragma unroll
    for (int q = 0; q < quads; ++q) positions[q] += along.extent.peel(indices[q]) * along.stride;
  }
  const std::int32_t stride = at.axes[at.outermost].stride;
#pragma unroll
  for (int q = 0; q < quads; ++q) positions[q] += static_cast<std::int32_t>(indices[q]) * stride;
  return positions;
}

void splat(Quad& values, float value) {
#pragma unroll
  for (float& lane : values) lane = value;
}

void fetch(const MapProblem::Input& input, const Indices& indices, Values& values) {
  const Positions positions = locate(input.at, indices);
  const auto fetch_as = [&]<class Stored>(Stored) {
    const auto* elements = input.source.as<Stored>();
    if (input.at.axes[0].stride == 0) {
#pragma unroll
      for (int q = 0; q < quads; ++q) splat(values[q], convert<float>(elements[positions[q]]));
    } else {
#pragma unroll
      for (int q = 0; q < quads; ++q) values[q] = load_run<quad>(elements + positions[q]);
    }
  };
  if (input.source.type == DType::boolean) {
    fetch_as(std::uint8_t{});
  } else {
    visit_float(input.source.type, fetch_as);
  }
}

template <Fn F>
void apply_to_all(Values& a, const Values& b) {
#pragma unroll
  for (int q = 0; q < quads; ++q) {
#pragma unroll
    for (int lane = 0; lane < quad; ++lane) a[q][lane] = apply_fusible(F, a[q][lane], b[q][lane]);
  }
}

template <int... Index>
void dispatch(Fn fn, Values& a, const Values& b, std::integer_sequence<int, Index...> /*all*/) {
  (void)((fn == static_cast<Fn>(Index) && (apply_to_all<static_cast<Fn>(Index)>(a, b), true)) ||
         ...);
}

}  // namespace

void run(const Map& map, const WorkItem& item) {
  const std::uint32_t first = (item.group() * Map::group_size * quads + item.thread()) * quad;
  Indices indices;
#pragma unroll
  for (int q = 0; q < quads; ++q) {
    // Past the end a work-item repeats the last quad, so that only the store needs a test.
    indices[q] = std::min(first + q * Map::group_size * quad, map.count - quad);
  }
  const auto slot = [&](int index, int q) -> Quad& {
    return item.local<Quad>()[(index * quads + q) * Map::group_size + item.thread()];
  };

  Values accumulator{};
  Values operand{};
#pragma nounroll
  for (int position = 0; position < map.program.length; ++position) {
    const Program::Step step = map.program.steps[position];
    if (step.from == Program::From::input) {
      fetch(map.inputs[step.index], indices, operand);
    } else if (step.from == Program::From::slot) {
#pragma unroll
      for (int q = 0; q < quads; ++q) operand[q] = slot(step.index, q);
    } else if (step.from == Program::From::constant) {
#pragma unroll
      for (Quad& values : operand) splat(values, step.constant);
    }
    if (step.swapped) {
#pragma unroll
      for (int q = 0; q < quads; ++q) std::swap(accumulator[q], operand[q]);
    }
    dispatch(step.fn, accumulator, operand,
             std::make_integer_sequence<int, static_cast<int>(Fn::select)>());
    if (step.save_to >= 0) {
#pragma unroll
      for (int q = 0; q < quads; ++q) slot(step.save_to, q) = accumulator[q];
    }
  }

  const Positions positions = locate(map.output_at, indices);
  const auto store_as = [&]<class Stored>(Stored) {
#pragma unroll
    for (int q = 0; q < quads; ++q) {
      if (first + q * Map::group_size * quad >= map.count) return;
      store_run(map.output.as<Stored>() + positions[q], accumulator[q]);
    }
  };
  if (map.output.type == DType::boolean) {
    store_as(bool{});
  } else {
    visit_float(map.output.type, store_as);
  }
}

namespace {
[[maybe_unused]] const bool registered = register_kernels(KernelList<Map>{});
}

}  // namespace syclone::gpu
