#include "ops/movement/indexed.hpp"

#include <algorithm>

namespace syclone::ops {

constinit decltype(tuned_gather) tuned_gather;
constinit decltype(tuned_scatter) tuned_scatter;

PendingIndexed::PendingIndexed(Emitter& emit, const Selection& selection, View data, View indices,
                               View picked)
    : data(std::move(data)),
      indices(std::move(indices)),
      picked(std::move(picked)),
      lookup(selection.lookup(emit, this->data.layout, this->indices.layout)),
      layouts(selection.layouts(this->picked.shape(), this->data.layout, this->indices.layout)) {
  merge_axes(layouts);
  std::array outer = layouts;
  const bool has_runs = outer[0].strides.back() == 1 && outer[1].strides.back() == 0;
  if (has_runs) {
    for (Layout& layout : outer) layout.shape.back() = 1;
    merge_axes(outer);
  }
  runs = {has_runs ? layouts[0].shape.back() : 1, outer[0], outer[1]};
}

std::int64_t PendingIndexed::looked_up_span() const {
  const portable::Lookup::Axis& outermost = lookup.axes.front();
  return lookup.tuple_length == 0 ? data.layout.size()
                                  : std::int64_t{outermost.extent} * outermost.stride;
}

bool PendingIndexed::runs_are_rows() const {
  const auto is_whole = [&](std::int64_t count) { return count % runs.length == 0; };
  return data.layout.size() != 0 && is_whole(data.layout.size()) &&
         (runs.data.size() == 1 || std::ranges::all_of(runs.data.strides, is_whole)) &&
         std::ranges::all_of(lookup.axes, is_whole, &portable::Lookup::Axis::stride);
}

}  // namespace syclone::ops
