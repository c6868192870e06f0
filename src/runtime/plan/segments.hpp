// Splits a graph where a computed value decides a shape, as the host must read that value before
// it can plan what follows. Most graphs are one segment.
#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace syclone::runtime {

struct Segment {
  std::vector<ir::NodeId> nodes;
  std::vector<ir::NodeId>
      imports;  ///< Data from inputs and earlier segments. The first has all inputs.
  std::vector<ir::NodeId> deciders;  ///< The same, but read by the host for their integers.
  std::vector<ir::NodeId> exports;   ///< What later segments need. The last makes the outputs.
};

struct Segmentation {
  explicit Segmentation(const ir::Graph& graph);

  struct Place {
    int segment = 0;
    int position = 0;          ///< Among the segment's nodes.
    bool is_integers = false;  ///< Whether a shape rule reads its elements.
  };

  std::vector<Segment> segments;
  std::vector<Place> places;  ///< Of each live node.
};

}  // namespace syclone::runtime
