#include "runtime/plan/narrowing.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "ops/elementwise/elementwise.hpp"

namespace syclone::runtime {
namespace {

bool fits_bfloat16(float value) { return (std::bit_cast<std::uint32_t>(value) & 0xFFFF) == 0; }

bool fits_float16(float value) {
  const float size = std::abs(value);
  if ((std::bit_cast<std::uint32_t>(value) & 0x1FFF) != 0 || !(size <= 65504)) return false;
  return size >= 0x1p-14F || std::trunc(size * 0x1p24F) == size * 0x1p24F;
}

}  // namespace

bool widens_halves(const ir::Graph& graph, ir::NodeId id) {
  const ir::Node& node = graph[id];
  const auto* map = node.as<ops::Elementwise>();
  return map != nullptr && map->fn == Fn::identity && node.type.dtype == DType::float32 &&
         is_half(graph[node.inputs.front()].type.dtype);
}

std::optional<DType> find_exact_half(const ConcreteGraph& graph, ir::NodeId id) {
  const ir::Node& node = graph.graph[id];
  if (widens_halves(graph.graph, id)) return find_exact_half(graph, node.inputs.front());
  if (node.as<ir::Parameter>() == nullptr) {
    if (!node.op->only_moves() || node.op->joined_axis()) return std::nullopt;
    const auto is_float_operand = [&](ir::NodeId input) {
      return is_float(graph.graph[input].type.dtype);
    };
    if (std::ranges::count_if(node.inputs, is_float_operand) != 1) return std::nullopt;
    const auto found = find_exact_half(graph, node.inputs.front());
    return node.type.dtype == DType::float32 || node.type.dtype == found ? found : std::nullopt;
  }
  if (is_half(node.type.dtype)) return node.type.dtype;
  if (node.type.dtype != DType::float32) return std::nullopt;
  const Tensor weight = graph.value(node);
  const std::span values(weight.data<const float>(), weight.size());
  if (std::ranges::all_of(values, fits_bfloat16)) return DType::bfloat16;
  return std::ranges::all_of(values, fits_float16) ? std::optional(DType::float16) : std::nullopt;
}

}  // namespace syclone::runtime
