// Element-wise programs. A work-item runs each step on sixteen elements, which pays for decoding
// it and keeps four wide loads in flight. Only the accumulator and one operand are in registers;
// slots, whose indices are data, are in local memory.
#include <array>
#include <cstdint>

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

float element(float constant, int /*q*/, int /*lane*/) { return constant; }
float element(const Values& values, int q, int lane) { return values[q][lane]; }

template <Fn F, bool Swapped, class Operand>
void apply_to_all(Values& accumulator, const Operand& operand) {
#pragma unroll
  for (int q = 0; q < quads; ++q) {
#pragma unroll
    for (int lane = 0; lane < quad; ++lane) {
      float& a = accumulator[q][lane];
      const float b = element(operand, q, lane);
      a = Swapped ? apply_fusible(F, b, a) : apply_fusible(F, a, b);
    }
  }
}

/// Applies a step whose function lies in [First, End), which a binary search finds. Each case has
/// code of its own, so that no register is moved to suit another.
template <Fn First, Fn End, class Operand>
void dispatch(const Program::Step& step, Values& accumulator, const Operand& operand) {
  constexpr auto middle = static_cast<Fn>((static_cast<int>(First) + static_cast<int>(End)) / 2);
  if constexpr (middle != First) {
    if (step.fn < middle) return dispatch<First, middle>(step, accumulator, operand);
    dispatch<middle, End>(step, accumulator, operand);
  } else if (!is_unary_fusible(First) && !is_symmetric(First) && step.swapped) {
    apply_to_all<First, true>(accumulator, operand);
  } else {
    apply_to_all<First, false>(accumulator, operand);
  }
}

template <class Operand>
void combine(const Program::Step& step, Values& accumulator, const Operand& operand) {
  if (step.fn == Fn::identity) return apply_to_all<Fn::identity, true>(accumulator, operand);
  dispatch<Fn::add, Fn::select>(step, accumulator, operand);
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
#pragma nounroll
  for (int position = 0; position < map.program.length; ++position) {
    const Program::Step step = map.program.steps[position];
    if (step.from == Program::From::nowhere) {
      dispatch<Fn::identity, Fn::add>(step, accumulator, 0.0F);
    } else if (step.from == Program::From::constant) {
      combine(step, accumulator, step.constant);
    } else {
      Values operand;
      if (step.from == Program::From::input) {
        fetch(map.inputs[step.index], indices, operand);
      } else {
#pragma unroll
        for (int q = 0; q < quads; ++q) operand[q] = slot(step.index, q);
      }
      combine(step, accumulator, operand);
    }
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
