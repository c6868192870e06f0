// Element-wise programs. A work-item runs each step on several quads, which pays for decoding it
// and keeps wide loads in flight. Only the accumulator and one operand are in registers; slots,
// whose indices are data, are in local memory.
#include <array>
#include <cstdint>

#include "kernels/gpu/entry.hpp"
#include "kernels/gpu/floats.hpp"
#include "kernels/gpu/kernels.hpp"

namespace syclone::gpu {
namespace {

/// This many neighbouring work-items take neighbouring quads.
constexpr int neighbours = 32;
constexpr int gap = neighbours * quad;

template <int Quads>
using Values = std::array<Quad, Quads>;

/// The elements that a work-item computes: `Quads` quads, `gap` elements apart.
template <int Quads>
struct Share {
  std::uint32_t first;
  std::uint32_t count;

  /// Whether they lie in one run of the innermost axis, where one position gives them all.
  [[nodiscard]] bool is_within_run(const Indexer& at) const {
    std::uint32_t outer = first;
    const Divisor& extent = at.axes[0].extent;
    return extent.peel(outer) < extent.value() - (Quads - 1) * gap;
  }

  /// `Indexer::operator()` for each quad. Past the end, the last quad of all stands in.
  [[nodiscard]] std::array<std::int32_t, Quads> locate(const Indexer& at) const {
    std::array<std::uint32_t, Quads> indices;
    std::array<std::int32_t, Quads> positions{};
#pragma unroll
    for (int q = 0; q < Quads; ++q) indices[q] = std::min(first + q * gap, count - quad);
#pragma nounroll
    for (int axis = 0; axis < at.outermost; ++axis) {
      const Indexer::Axis along = at.axes[axis];
#pragma unroll
      for (int q = 0; q < Quads; ++q) positions[q] += along.extent.peel(indices[q]) * along.stride;
    }
    const std::int32_t stride = at.axes[at.outermost].stride;
#pragma unroll
    for (int q = 0; q < Quads; ++q) positions[q] += static_cast<std::int32_t>(indices[q]) * stride;
    return positions;
  }

  template <class Stored>
  void load(const Stored* elements, const Indexer& at, Values<Quads>& values) const {
    const auto load_each = [&](const auto& address, int step) {
      if (at.axes[0].stride == 0) {
#pragma unroll
        for (int q = 0; q < Quads; ++q) {
          const auto value = convert<float>(*address(q));
          values[q] = {{value, value, value, value}};
        }
      } else {
#pragma unroll
        for (int q = 0; q < Quads; ++q) values[q] = load_run<quad>(address(q) + q * step);
      }
    };
    if (is_within_run(at)) {
      load_each([start = elements + at(first)](int) { return start; }, gap);
    } else {
      load_each([elements, positions = locate(at)](int q) { return elements + positions[q]; }, 0);
    }
  }

  template <class Stored>
  void store(Stored* elements, const Indexer& at, const Values<Quads>& values) const {
    if (is_within_run(at)) {
      elements += at(first);
#pragma unroll
      for (int q = 0; q < Quads; ++q) store_run(elements + q * gap, values[q]);
      return;
    }
    const auto positions = locate(at);
#pragma unroll
    for (int q = 0; q < Quads; ++q) {
      if (first + q * gap < count) store_run(elements + positions[q], values[q]);
    }
  }
};

template <class Byte, class Visitor>
void visit_float_or_bool(DType type, const Visitor& visitor) {
  if (type == DType::boolean) return visitor(Byte{});
  visit_float(type, visitor);
}

template <Fn F, bool Swapped, class Accumulator, class Operand>
void apply_to_all(Accumulator& accumulator, const Operand& operand) {
#pragma unroll
  for (std::size_t q = 0; q < accumulator.size(); ++q) {
#pragma unroll
    for (int lane = 0; lane < quad; ++lane) {
      float& a = accumulator[q][lane];
      const float b = operand(q, lane);
      a = Swapped ? apply_fusible(F, b, a) : apply_fusible(F, a, b);
    }
  }
}

/// Applies a step whose function lies in [First, End), which a binary search finds. Each case has
/// code of its own, so that no register is moved to suit another.
template <Fn First, Fn End, class Accumulator, class Operand>
void dispatch(const Program::Step& step, Accumulator& accumulator, const Operand& operand) {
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

template <class Accumulator, class Operand>
void combine(const Program::Step& step, Accumulator& accumulator, const Operand& operand) {
  if (step.fn == Fn::identity) return apply_to_all<Fn::identity, true>(accumulator, operand);
  dispatch<Fn::add, Fn::select>(step, accumulator, operand);
}

}  // namespace

template <int Quads>
void run(const Map<Quads>& map, const WorkItem& item) {
  constexpr int group_size = Map<Quads>::group_size;
  const std::uint32_t thread = item.group() * group_size + item.thread();
  const Share<Quads> share{thread / neighbours * gap * Quads + thread % neighbours * quad, map.count};
  if (share.first >= map.count) return;
  const auto slot = [&](int index, int q) -> Quad& {
    return item.local<Quad>()[(index * Quads + q) * group_size + item.thread()];
  };

  Values<Quads> accumulator{};
#pragma nounroll
  for (int position = 0; position < map.program.length; ++position) {
    const Program::Step step = map.program.steps[position];
    const auto constant = [&](auto, auto) { return step.constant; };
    if (step.from == Program::From::nowhere) {
      dispatch<Fn::identity, Fn::add>(step, accumulator, constant);
    } else if (step.from == Program::From::constant) {
      combine(step, accumulator, constant);
    } else {
      Values<Quads> operand;
      if (step.from == Program::From::input) {
        const MapProblem::Input& input = map.inputs[step.index];
        visit_float_or_bool<std::uint8_t>(input.source.type, [&]<class Stored>(Stored) {
          share.load(input.source.as<Stored>(), input.at, operand);
        });
      } else {
#pragma unroll
        for (int q = 0; q < Quads; ++q) operand[q] = slot(step.index, q);
      }
      combine(step, accumulator, [&](auto q, auto lane) { return operand[q][lane]; });
    }
    if (step.save_to >= 0) {
#pragma unroll
      for (int q = 0; q < Quads; ++q) slot(step.save_to, q) = accumulator[q];
    }
  }
  visit_float_or_bool<bool>(map.output.type, [&]<class Stored>(Stored) {
    share.store(map.output.template as<Stored>(), map.output_at, accumulator);
  });
}

namespace {
[[maybe_unused]] const bool registered = register_kernels(KernelList<ShortMap, LongMap>{});
}

}  // namespace syclone::gpu
