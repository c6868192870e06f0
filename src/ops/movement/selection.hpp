// What the ops that read and write by index have in common.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "device/lowering.hpp"
#include "ir/gradient.hpp"
#include "ops/movement/portable/gather.hpp"

namespace syclone::ops {

/// How indices pick elements of data.
struct Selection {
  /// For each axis of what is picked, the axis of the data and of the indices that moves with it.
  struct AxisPair {
    static constexpr std::int64_t none = -1;
    std::int64_t data = none;
    std::int64_t indices = none;
  };

  [[nodiscard]] ir::Dims shape(const ir::Type& data, const ir::Type& indices) const {
    require(!is_float(indices.dtype), "indices must be integers, but are ", indices.dtype);
    ir::Dims picked;
    for (const AxisPair& pair : axes) {
      const bool paired = pair.indices != AxisPair::none && pair.data != AxisPair::none;
      picked.push_back(pair.indices != AxisPair::none ? indices.shape[pair.indices]
                                                      : data.shape[pair.data]);
      require(!paired || !(picked.back() - data.shape[pair.data] - 1).is_nonnegative(),
              "indices of shape ", indices.shape, " do not fit data of shape ", data.shape);
    }
    return picked;
  }

  /// The data, apart from the looked-up axes, and the tuples of indices, over the picked shape.
  [[nodiscard]] std::array<Layout, 2> layouts(const Shape& picked, const Layout& data,
                                              const Layout& indices) const {
    std::array<Layout, 2> both{Layout{picked, {}, data.offset}, {picked, {}}};
    for (const AxisPair& pair : axes) {
      both[0].strides.push_back(pair.data == AxisPair::none ? 0 : data.strides[pair.data]);
      both[1].strides.push_back(pair.indices == AxisPair::none ? 0 : indices.strides[pair.indices]);
    }
    return both;
  }

  /// Lacks only the addresses.
  [[nodiscard]] portable::Lookup lookup(Emitter& emit, const Layout& data,
                                        const Layout& indices) const {
    portable::Lookup outline;
    for (const std::int64_t axis : looked_up) {
      outline.axes.at(outline.tuple_length++) = {static_cast<std::int32_t>(data.shape[axis]),
                                                 static_cast<std::int32_t>(data.strides[axis])};
    }
    if (has_tuple_axis) outline.tuple_stride = static_cast<std::int32_t>(indices.strides.back());
    outline.fault = emit.fault(concat("an index is out of range for data of shape ", data.shape));
    return outline;
  }

  /// Whether one index picks a whole slice, as in ONNX's Gather.
  [[nodiscard]] bool takes_slices() const {
    return !has_tuple_axis && std::ranges::none_of(axes, [](const AxisPair& pair) {
      return pair.data != AxisPair::none && pair.indices != AxisPair::none;
    });
  }

  std::vector<AxisPair> axes;
  Axes looked_up;
  bool has_tuple_axis = false;  ///< The last axis of the indices has one for each looked-up axis.
};

inline portable::Lookup bound(portable::Lookup lookup, Binder& bind, const View& indices) {
  lookup.indices = bind.read(indices);
  lookup.fault_flag = bind.fault_flag();
  return lookup;
}

/// The selection and the indices that pick the same from a batch of data, though perhaps with
/// several axes as one. The data and the indices are the first operands of `batch`.
std::pair<Selection, ir::Value> select_in_batch(const Selection& selection,
                                                const ir::Batching& batch);

ir::Value gather(const Selection& selection, ir::Value data, ir::Value indices);

/// A copy of `data`, with `updates` folded into the elements that `gather` would pick. With
/// `identity` they are stored, and the last of several wins.
ir::Value scatter(const Selection& selection, Fn fn, ir::Value data, ir::Value indices,
                  ir::Value updates);

}  // namespace syclone::ops
