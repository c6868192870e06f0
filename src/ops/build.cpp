#include "ops/build.hpp"

#include <algorithm>
#include <limits>

#include "core/dtype.hpp"

namespace syclone::ops {

Value list_of(ir::Graph& graph, const std::vector<Sizes>& parts) {
  std::vector<Value> lists;
  for (const Sizes& part : parts)
    lists.push_back(part.list ? cast(flatten(part.list), DType::int64)
                              : graph.integers({part.size}));
  return lists.empty() ? graph.integers({}) : join(lists, 0);
}

Value extent(Value x, std::int64_t axis) {
  axis = normalize_axis(axis, x.rank());
  return shape_of(x, axis, axis + 1);
}

Value reshape_to(Value x, const std::vector<Sizes>& parts) {
  return reshape(x, list_of(x.graph(), parts));
}

Value filled(ir::Graph& graph, double number, DType dtype, const std::vector<Sizes>& parts) {
  return expand(graph.scalar(number, dtype), list_of(graph, parts));
}

Value count_along(Value x, const Axes& axes) {
  Value count = x.graph().integers({1});
  for (const std::int64_t axis : axes) count = count * extent(x, axis);
  return cast(as_scalar(count), x.dtype());
}

Value split_axis(Value x, std::int64_t axis, const std::vector<Sizes>& parts) {
  axis = normalize_axis(axis, x.rank());
  return reshape_to(
      x, {shape_of(x, 0, axis), list_of(x.graph(), parts), shape_of(x, axis + 1, x.rank())});
}

Value along(Value vector, std::int64_t axis, std::int64_t rank) {
  require(vector.rank() == 1, "expected a vector, but got the shape ", vector.shape());
  axis = normalize_axis(axis, rank);
  Axes others = all_axes(rank);
  others.erase(others.begin() + axis);
  return unsqueeze(vector, others);
}

Value narrow(Value x, std::int64_t axis, const Sizes& start, const Sizes& end) {
  return slice(x, list_of(x.graph(), {start}), list_of(x.graph(), {end}), {axis}, {1});
}

Value pick(Value x, std::int64_t axis, std::int64_t position) {
  return squeeze(narrow(x, axis, position, position + 1), {axis});
}

Value flip(Value x, std::int64_t axis) {
  return slice(x, x.graph().integers({-1}), x.graph().integers({-2 * max_elements}), {axis}, {-1});
}

Value pad_axis(Value x, std::int64_t axis, const Sizes& before, const Sizes& after, double filler) {
  return invoke(
      "Pad", {x, list_of(x.graph(), {before, after}), like(x, filler), x.graph().integers({axis})});
}

Value join(const std::vector<Value>& parts, std::int64_t axis) {
  require(!parts.empty(), "there is nothing to join");
  return parts.size() == 1 ? parts.front() : invoke("Concat", parts, {{"axis", axis}});
}

Value stack(const std::vector<Value>& parts, std::int64_t axis) {
  std::vector<Value> raised;
  for (const Value part : parts) raised.push_back(unsqueeze(part, {axis}));
  return join(raised, axis);
}

Value positions_along(Value x, std::int64_t axis) {
  return along(iota(extent(x, axis)), axis, x.rank());
}

Value gather(Value x, Value indices, std::int64_t axis) {
  return invoke("Gather", {x, indices}, {{"axis", axis}});
}

std::vector<Value> unravel(Value positions, Value shape) {
  std::vector<Value> coordinates(shape.shape().at(0).value());
  for (auto axis = std::ssize(coordinates); axis-- > 0;) {
    const Value size = pick(shape, 0, axis);
    coordinates[axis] = axis == 0 ? positions : apply(Fn::mod, {positions, size});
    positions = positions / size;
  }
  return coordinates;
}

Value input_of_rank(const Call& call, std::size_t index, std::int64_t rank) {
  require(call[index].rank() == rank, "input ", index, " has the shape ", call[index].shape(),
          ": expected ", rank, " dimensions");
  return call[index];
}

Values delegate(const Call& call, std::string_view name, const Values& inputs,
                ir::Attributes more) {
  more.insert(call.attributes.begin(), call.attributes.end());
  const Call inner{call.graph, std::numeric_limits<int>::max(), inputs, std::move(more),
                   call.output_count};
  Values results = (*ir::find_operator(name))(inner);
  call.heeded.merge(inner.heeded);
  return results;
}

std::string choice(const Call& call, const std::string& name,
                   std::initializer_list<std::string_view> options) {
  auto chosen = call.get(name, std::string(*options.begin()));
  require(std::ranges::count(options, chosen) != 0, name, " is '", chosen, "': expected one of ",
          options);
  return chosen;
}

DType type_attribute(const Call& call, const std::string& name, DType fallback) {
  const std::int64_t code = call.integer(name, 0);
  return code == 0 ? fallback : dtype_from_onnx(code);
}

}  // namespace syclone::ops
