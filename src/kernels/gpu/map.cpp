// Element-wise programs. A work-item runs each step on several quads, which pays for decoding it
// and keeps wide loads in flight. Only the accumulator and one operand are in registers; slots,
// whose indices are data, are in local memory.
#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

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

  /// Gives `read(address)` for each quad, where `Step` is the innermost stride.
  template <int Step, class Stored, class Value, class Read>
  void load(const Stored* elements, const Indexer& at, std::array<Value, Quads>& values,
            const Read& read) const {
    if (is_within_run(at)) {
      elements += at(first);
#pragma unroll
      for (int q = 0; q < Quads; ++q) values[q] = read(elements + q * gap * Step);
      return;
    }
    const auto positions = locate(at);
#pragma unroll
    for (int q = 0; q < Quads; ++q) values[q] = read(elements + positions[q]);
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

float element(float broadcast, int /*lane*/) { return broadcast; }
float element(const Quad& values, int lane) { return values[lane]; }

/// Steps without an operand go with the broadcast ones.
template <class Operand>
constexpr bool is_possible(Fn fn, bool swapped) {
  if (fn == Fn::identity) return swapped;
  if (is_unary_fusible(fn)) return !swapped && std::is_same_v<typename Operand::value_type, float>;
  return !swapped || !is_symmetric(fn);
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

template <int Quads>
void run(const Map<Quads>& map, const WorkItem& item) {
  constexpr int group_size = Map<Quads>::group_size;
  const std::uint32_t thread = item.group() * group_size + item.thread();
  const Share<Quads> share{thread / neighbours * gap * Quads + thread % neighbours * quad,
                           map.count};
  if (share.first >= map.count) return;
  const auto slot = [&](int index, int q) -> Quad& {
    return item.local<Quad>()[(index * Quads + q) * group_size + item.thread()];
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
        visit_float_or_bool<std::uint8_t>(input.source.type, [&]<class Stored>(Stored) {
          share.template load<1>(input.source.as<Stored>(), input.at, operand,
                                 [](const Stored* address) { return load_run<quad>(address); });
        });
      } else {
#pragma unroll
        for (int q = 0; q < Quads; ++q) operand[q] = slot(step.index, q);
      }
      dispatch(step, accumulator, operand, cases);
    } else {
      std::array<float, Quads> operand;
      operand.fill(step.constant);
      if (from_input) {
        visit_float_or_bool<std::uint8_t>(input.source.type, [&]<class Stored>(Stored) {
          share.template load<0>(input.source.as<Stored>(), input.at, operand,
                                 [](const Stored* address) { return convert<float>(*address); });
        });
      }
      dispatch(step, accumulator, operand, cases);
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
