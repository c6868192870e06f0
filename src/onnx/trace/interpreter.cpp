// Walks a graph's nodes. It does control flow and containers itself, and runs all else as
// stretches.
#include "onnx/trace/interpreter.hpp"

#include <algorithm>
#include <mutex>

#include "core/fork.hpp"
#include "core/interrupt.hpp"
#include "onnx/trace/loops.hpp"
#include "onnx/trace/schema.hpp"
#include "onnx/trace/stretch.hpp"

namespace syclone::interchange {
namespace {

/// How many stretches may begin at one node. Each holds plans and packed weights of its own.
constexpr std::size_t max_variants = 8;

/// A graph, and what has been compiled of it.
class Block {
 public:
  Block(const Source& source, ir::Executor& executor, Listing listing, const Tensors& initializers)
      : source_(source),
        executor_(executor),
        listing_(std::move(listing)),
        places_(listing_.graph.node_size()) {
    require(listing_.depth <= max_call_depth, "functions and graphs are nested past the limit of ",
            max_call_depth);
    for (const auto& [name, tensor] : initializers) constants_.slots[name] = {tensor, true};
    const onnx::GraphProto& graph = listing_.graph;
    for (int index = 0; index < graph.node_size(); ++index) {
      for (const std::string& name : names_read(graph.node(index)))
        listing_.last_reader[name] = index;
      if (is_interpreted(graph.node(index))) {
        blaming(origin_of(graph.node(index)),
                [&] { check_node(graph.node(index), {}, listing_.opsets); });
      }
    }
    for (const auto& output : graph.output())
      listing_.last_reader[output.name()] = graph.node_size();
    for (const auto& [name, index] : listing_.last_reader) {
      if (index < graph.node_size()) places_[index].last_read.push_back(name);
    }
  }

  /// `frame` holds the inputs.
  std::vector<Datum> run(Frame frame) {
    if (frame.outer == nullptr) {
      frame.outer = &constants_;
    } else {
      frame.slots.insert(constants_.slots.begin(), constants_.slots.end());
    }
    const onnx::GraphProto& graph = listing_.graph;
    for (int index = 0; index < graph.node_size();) {
      for (const int end = step(index, frame); index < end; ++index) {
        for (const std::string& name : places_[index].last_read) frame.slots.erase(name);
      }
      poll_interrupt();
    }
    std::vector<Datum> outputs;
    for (const auto& output : graph.output())
      outputs.push_back(output.name().empty() ? Datum() : frame.find(output.name()).datum);
    return outputs;
  }

 private:
  struct Variant {
    Stretch stretch;
    std::unique_ptr<Block> body;
  };

  struct Place {
    std::vector<std::string> last_read;
    std::vector<std::shared_ptr<const Variant>> variants;  ///< The newest first.
    std::map<std::string_view, std::unique_ptr<Block>> graphs;
  };

  [[nodiscard]] bool is_interpreted(const onnx::NodeProto& node) const {
    const std::string name = operator_of(node);
    return source_.local_function(node) == nullptr &&
           (name == "If" || name == "Loop" || name == "Scan" || is_container_operator(name));
  }

  std::vector<Datum> call(std::vector<Datum> inputs, const Frame* outer) {
    Frame frame{outer};
    inputs.resize(listing_.graph.input_size());
    for (auto next = inputs.begin(); const auto& input : listing_.graph.input())
      frame.slots[input.name()] = {std::move(*next++)};
    return run(std::move(frame));
  }

  std::unique_ptr<Block> make_inner(const onnx::GraphProto& graph, const Opsets& opsets) {
    return std::make_unique<Block>(source_, executor_, Listing{graph, opsets, listing_.depth + 1},
                                   read_initializers(graph, source_.folder));
  }

  Block& inner(int index, std::string_view attribute) {
    const std::scoped_lock lock(mutex_);
    auto& block = places_[index].graphs[attribute];
    if (!block)
      block = make_inner(subgraph(listing_.graph.node(index), attribute), listing_.opsets);
    return *block;
  }

  std::shared_ptr<const Variant> variant_for(int index, const Frame& frame) {
    const std::scoped_lock lock(mutex_);
    auto& variants = places_[index].variants;
    for (const auto& variant : variants) {
      if (variant->stretch.admits(frame, executor_)) return variant;
    }
    const auto made =
        std::make_shared<Variant>(Variant{{source_, listing_, index, frame, executor_}, nullptr});
    if (const auto& body = made->stretch.body()) made->body = make_inner(body->graph, body->opsets);
    std::erase_if(variants, [&](const auto& old) { return made->stretch.covers(old->stretch); });
    if (variants.size() == max_variants) variants.pop_back();
    return *variants.insert(variants.begin(), made);
  }

  std::vector<Datum> interpret(int index, std::vector<Datum> inputs, const Frame& frame) {
    const onnx::NodeProto& node = listing_.graph.node(index);
    const auto read = [&](const Tensor& tensor) { return read_number(tensor, executor_); };
    const auto iterate = [&](std::vector<Datum> values) {
      return inner(index, "body").call(std::move(values), &frame);
    };
    if (node.op_type() == "If")
      return inner(index, read(item_in(inputs.at(0))) != 0 ? "then_branch" : "else_branch")
          .call({}, &frame);
    if (node.op_type() == "Loop") return run_loop(node, std::move(inputs), iterate, executor_);
    if (node.op_type() == "Scan")
      return run_scan(node, version_for(node, listing_.opsets), std::move(inputs), iterate,
                      executor_);
    return {apply_to_container(node.op_type(), std::move(inputs), read, make_number)};
  }

  /// Runs the node at `index` and perhaps more, and returns the next one.
  int step(int index, Frame& frame) {
    const onnx::NodeProto& node = listing_.graph.node(index);
    // Exporters put Identity before shared weights, which should stay known as such.
    const bool is_alias = node.op_type() == "Identity" && node.input_size() == 1 &&
                          frame.find(node.input(0)).is_fixed;
    const auto variant = is_interpreted(node) && !is_alias ? nullptr : variant_for(index, frame);
    if (variant && !variant->body) {
      variant->stretch.run(frame);
      return variant->stretch.end();
    }
    blaming(origin_of(node), [&] {
      std::vector<Datum> values;
      for (const std::string& name : node.input())
        values.push_back(name.empty() ? Datum() : frame.find(name).datum);
      values = variant ? variant->body->call(std::move(values), nullptr)
                       : interpret(index, std::move(values), frame);
      require(std::ssize(values) >= node.output_size(), "it gives ", values.size(),
              " outputs: expected ", node.output_size());
      for (auto next = values.begin(); const std::string& name : node.output())
        frame.slots[name] = {std::move(*next++)};
    });
    return index + 1;
  }

  const Source& source_;
  ir::Executor& executor_;
  Frame constants_;
  Mutex mutex_;
  Listing listing_;
  std::vector<Place> places_;
};

class Interpreter final : public ir::Interpreter {
 public:
  Interpreter(SourceProvider source, ir::Executor& executor)
      : source_(std::move(source)), executor_(executor) {}

  std::vector<Datum> run(const Data& feeds) override {
    Frame frame;
    for (const auto& [name, feed] : feeds) frame.slots[name] = {feed};
    return main()->run(std::move(frame));
  }

  void set_weight(const std::string& name, const Tensor& value) override {
    const std::scoped_lock lock(mutex_);
    replaced_.insert_or_assign(name, value);
    main_.reset();
  }

 private:
  std::shared_ptr<Block> main() {
    const std::scoped_lock lock(mutex_);
    if (!main_) {
      const Source& source = *source_();  // The provider keeps it.
      Tensors tensors = replaced_;
      for (const auto& [name, stored] : source.initializers) {
        if (!tensors.contains(name)) tensors[name] = stored.get();
      }
      main_ = std::make_shared<Block>(source, executor_,
                                      Listing{source.model.graph(), source.opsets, 0}, tensors);
    }
    return main_;
  }

  SourceProvider source_;
  ir::Executor& executor_;
  Mutex mutex_;
  Tensors replaced_;
  std::shared_ptr<Block> main_;
};

}  // namespace

std::unique_ptr<ir::Interpreter> make_interpreter(SourceProvider source, ir::Executor& executor) {
  return std::make_unique<Interpreter>(std::move(source), executor);
}

}  // namespace syclone::interchange
