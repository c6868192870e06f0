// Element-wise programs. A work-item runs each step on several quads, which pays for decoding it
// and keeps wide loads in flight. Only the accumulator and one operand are in registers; slots,
// whose indices are data, are in local memory.
#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "backends/gpu/kernels.hpp"
#include "backends/gpu/kernels/entry.hpp"
#include "backends/gpu/kernels/floats.hpp"

namespace syclone::gpu {
namespace {

template <int Quads>
using Values = std::array<Quad, Quads>;

/// The elements that a work-item computes: `Quads` quads, between which lie its neighbours'.
template <int Quads, int Neighbours>
struct Share {
  static constexpr int gap = Neighbours * quad;

  std::uint32_t first;
  std::uint32_t count;

  /// `Indexer::operator()` for each quad. Past the end, the last quad of all stands in.
  [[nodiscard]] std::array<std::int32_t, Quads> locate(const Indexer& at) const {
    std::array<std::int32_t, Quads> positions{};
    const Indexer::Axis inner = at.axes[0];
    std::uint32_t outer = first;
    const std::int32_t along_inner = inner.extent.peel(outer);
    if (along_inner < inner.extent.value() - (Quads - 1) * gap) {
      // They lie in one run of the innermost axis, so one position gives them all.
      std::int32_t start = along_inner * inner.stride;
#pragma nounroll
      for (int axis = 1; axis < at.outermost; ++axis)
        start += at.axes[axis].extent.peel(outer) * at.axes[axis].stride;
      start += static_cast<std::int32_t>(outer) * at.axes[at.outermost].stride;
#pragma unroll
      for (int q = 0; q < Quads; ++q) positions[q] = start + q * gap * inner.stride;
      return positions;
    }
    std::array<std::uint32_t, Quads> indices;
#pragma unroll
    for (int q = 0; q < Quads; ++q) indices[q] = std::min(first + q * gap, count - quad);
#pragma nounroll
    for (int axis = 0; axis <= at.outermost; ++axis) {
      const Indexer::Axis along = at.axes[axis];
#pragma unroll
      for (int q = 0; q < Quads; ++q) positions[q] += along.extent.peel(indices[q]) * along.stride;
    }
    return positions;
  }
};

template <class Byte, class Visitor>
void visit_float_or_bool(DType type, const Visitor& visitor) {
  if (type == DType::boolean) return visitor(Byte{});
  visit_float(type, visitor);
}

float element(float broadcast, int /*lane*/) { return broadcast; }
float element(const Quad& values, int lane) { return values[lane]; }

/// Steps without an operand go with the broadcast ones.
template <class Operand>
constexpr bool is_possible(Fn fn, bool swapped) {
  if (fn == Fn::identity) return swapped;
  if (is_unary_fusible(fn)) return !swapped && std::is_same_v<typename Operand::value_type, float>;
  return !swapped || !is_symmetric(fn);
}

/// Reads whole quads, or one broadcast element for each.
template <int Quads, int Neighbours, class Value>
void fetch(const MapProblem::Input& input, const Share<Quads, Neighbours>& share,
           std::array<Value, std::size_t{Quads}>& values) {
  const auto positions = share.locate(input.at);
  visit_float_or_bool<std::uint8_t>(input.source.type, [&]<class Stored>(Stored) {
#pragma unroll
    for (int q = 0; q < Quads; ++q) {
      const Stored* address = input.source.as<Stored>() + positions[q];
      if constexpr (std::is_same_v<Value, Quad>) {
        values[q] = load_run<quad>(address);
      } else {
        values[q] = convert<float>(*address);
      }
    }
  });
}

template <Fn F, bool Swapped, class Accumulator, class Operand>
void apply_to_all(Accumulator& accumulator, const Operand& operand) {
#pragma unroll
  for (std::size_t q = 0; q < accumulator.size(); ++q) {
#pragma unroll
    for (int lane = 0; lane < quad; ++lane) {
      float& a = accumulator[q][lane];
      const float b = element(operand[q], lane);
      if constexpr (F == Fn::identity) {
        a = copy_in_place(b);
      } else {
        a = Swapped ? apply_fusible(F, b, a) : apply_fusible(F, a, b);
      }
    }
  }
}

/// Each case has code of its own, so that no register is moved to suit another.
template <class Accumulator, class Operand, int... Case>
void dispatch(const Program::Step& step, Accumulator& accumulator, const Operand& operand,
              std::integer_sequence<int, Case...> /*cases*/) {
  const int wanted = 2 * static_cast<int>(step.fn) + (step.swapped ? 1 : 0);
  const auto apply_if_wanted = [&]<int This>(std::integral_constant<int, This>) {
    constexpr auto fn = static_cast<Fn>(This / 2);
    if constexpr (is_possible<Operand>(fn, This % 2 != 0)) {
      if (wanted == This) apply_to_all<fn, This % 2 != 0>(accumulator, operand);
      return wanted == This;
    }
    return false;
  };
  if (!(apply_if_wanted(std::integral_constant<int, Case>()) || ...)) __builtin_unreachable();
}

}  // namespace

template <int Quads, int GroupSize>
void run(const Map<Quads, GroupSize>& map, const WorkItem& item) {
  constexpr int neighbours = std::min(GroupSize, 32);
  constexpr int gap = Share<Quads, neighbours>::gap;
  const std::uint32_t thread = item.group() * GroupSize + item.thread();
  const Share<Quads, neighbours> share{
      thread / neighbours * gap * Quads + thread % neighbours * quad, map.count};
  if (share.first >= map.count) return;
  const auto slot = [&](int index, int q) -> Quad& {
    return item.local<Quad>()[(index * Quads + q) * GroupSize + item.thread()];
  };

  constexpr auto cases = std::make_integer_sequence<int, 2 * static_cast<int>(Fn::select)>();
  Values<Quads> accumulator{};
#pragma nounroll
  for (int position = 0; position < map.program.length; ++position) {
    const Program::Step step = map.program.steps[position];
    const MapProblem::Input& input = map.inputs[step.index];
    const bool from_input = step.from == Program::From::input;
    if (from_input ? input.at.axes[0].stride != 0 : step.from == Program::From::slot) {
      Values<Quads> operand;
      if (from_input) {
        fetch(input, share, operand);
      } else {
#pragma unroll
        for (int q = 0; q < Quads; ++q) operand[q] = slot(step.index, q);
      }
      dispatch(step, accumulator, operand, cases);
    } else {
      std::array<float, Quads> operand;
      operand.fill(step.constant);
      if (from_input) {
        fetch(input, share, operand);
      }
      dispatch(step, accumulator, operand, cases);
    }
    if (step.save_to >= 0) {
#pragma unroll
      for (int q = 0; q < Quads; ++q) slot(step.save_to, q) = accumulator[q];
    }
  }
#pragma unroll
  for (int index = 0; index < Quads * quad; ++index) {
    float& result = accumulator[index / quad][index % quad];
    result = settle_nan(result);
  }
  const auto positions = share.locate(map.output_at);
  visit_float_or_bool<bool>(map.output.type, [&]<class Stored>(Stored) {
#pragma unroll
    for (int q = 0; q < Quads; ++q) {
      if (share.first + q * gap < map.count)
        store_run(map.output.template as<Stored>() + positions[q], accumulator[q]);
    }
  });
}

namespace {
[[maybe_unused]] const bool has_map_kernels = register_kernels(KernelList<ShortMap, LongMap>{});
#if !defined(__NVPTX__) && !defined(SYCLONE_AMD)
[[maybe_unused]] const bool has_lone_map = register_kernels(KernelList<LoneMap>{});
#endif
}  // namespace

}  // namespace syclone::gpu
