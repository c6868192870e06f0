// A stretch of a graph's nodes, compiled for the kinds of values that it was met with.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/model.hpp"
#include "onnx/trace/tracer.hpp"

namespace syclone::interchange {

/// The values that the nodes of one graph can see while it is interpreted.
struct Frame {
  struct Slot {
    Datum datum;
    bool is_fixed = false;  ///< A dense host tensor that is the same in every run.
  };

  [[nodiscard]] const Slot& find(const std::string& name) const;

  const Frame* outer = nullptr;
  std::unordered_map<std::string, Slot> slots{};
};

/// What a stretch assumes of a value that it reads.
struct Guard {
  struct Element {
    DType dtype;
    Shape shape;                  ///< -1 where any size will do.
    std::optional<Tensor> value;  ///< If it is built in.
  };

  /// Whether all that `other` lets through passes here too.
  [[nodiscard]] bool covers(const Guard& other) const;
  [[nodiscard]] bool admits(const Frame::Slot& slot, ir::Executor& executor) const;

  std::string name;
  std::size_t kind;  ///< The index in `Datum`.
  std::vector<Element> elements;
};

/// What the stretches of one graph have in common.
struct Listing {
  const onnx::GraphProto& graph;
  Opsets opsets;
  int depth;
  std::unordered_map<std::string, int>
      last_reader{};  ///< The graph's outputs count as a last node.

  /// The shapes met so far. A size is taken to be fixed until it is seen to vary.
  std::unordered_map<std::string, Shape> seen{};
};

class Stretch {
 public:
  /// Compiles from node `first` up to the next one that needs a value which is not yet computed.
  Stretch(const Source& source, Listing& listing, int first, const Frame& frame,
          ir::Executor& executor);

  [[nodiscard]] bool admits(const Frame& frame, ir::Executor& executor) const;
  [[nodiscard]] bool covers(const Stretch& other) const;
  void run(Frame& frame) const;

  [[nodiscard]] int end() const { return end_; }

  /// If present, the stretch is one call of this function, which must be interpreted in its place.
  [[nodiscard]] const std::optional<Body>& body() const { return body_; }

 private:
  class Attempt;

  struct Result {
    std::string name;
    Frame::Slot slot;  ///< Unless fixed, its tensors stand for the next outputs of the graph.
  };

  std::vector<Guard> guards_;
  std::vector<Result> results_;
  ir::Executor::Compiled compiled_;
  int end_ = 0;
  std::optional<Body> body_;
};

}  // namespace syclone::interchange
