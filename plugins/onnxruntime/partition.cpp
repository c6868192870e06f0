#include "partition.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "translate.hpp"

namespace syclone::ort {
namespace {

bool has_provider(Ort::ConstNode node) {
  const char* name = nullptr;
  Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &name));
  return name != nullptr && *name != '\0';
}

/// The importer decides, so nothing is claimed that it would refuse later.
std::string why_refused(Ort::ConstGraph graph, Ort::ConstNode node) {
  if (has_provider(node)) return "another provider has it";
  try {
    translate(graph, {&node, 1}, values_made(node), Weights::borrowed);
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

bool is_tensor(Ort::ConstValueInfo value) {
  return value.TypeInfo().GetONNXType() == ONNX_TYPE_TENSOR;
}

class Partitioner {
 public:
  explicit Partitioner(Ort::ConstGraph graph) : outputs_(graph.GetOutputs()) {
    for (const Ort::ConstNode& node : graph.GetNodes()) {
      for (const Ort::ConstValueInfo& value : values_made(node))
        makers_[value.GetName()] = entries_.size();
      entries_.push_back({node, why_refused(graph, node)});
    }
    while (assign_phases(), refuse_escaping_containers() || refuse_hidden_inputs()) {
    }
  }

  [[nodiscard]] Partition result() const {
    Partition result;
    for (const Entry& entry : entries_) {
      if (entry.is_taken()) {
        result.parts.resize(std::max(result.parts.size(), entry.phase + 1));
        result.parts[entry.phase].push_back(entry.node);
      } else if (!has_provider(entry.node)) {
        result.refusals.push_back({entry.node, entry.refusal});
      }
    }
    std::erase_if(result.parts, [](const auto& part) { return part.empty(); });
    return result;
  }

 private:
  struct Entry {
    [[nodiscard]] bool is_taken() const { return refusal.empty(); }

    Ort::ConstNode node;
    std::string refusal;
    std::size_t phase = 0;  ///< The most times that a path to it passes from Syclone to the host.
  };

  Entry* maker_of(Ort::ConstValueInfo value) {
    const auto found = makers_.find(value.GetName());
    return found == makers_.end() ? nullptr : &entries_[found->second];
  }

  /// ONNX Runtime lists the nodes after those that they read.
  void assign_phases() {
    for (Entry& entry : entries_) {
      entry.phase = 0;
      for (const Ort::ConstValueInfo& value : values_read(entry.node)) {
        if (const Entry* maker = maker_of(value))
          entry.phase = std::max(entry.phase,
                                 maker->phase + (maker->is_taken() && !entry.is_taken() ? 1 : 0));
      }
    }
  }

  /// A plugin can give ONNX Runtime nothing but tensors. Says whether it has refused any more.
  bool refuse_escaping_containers() {
    bool has_refused = false;
    const auto check = [&](Ort::ConstValueInfo value, const Entry* reader) {
      Entry* maker = maker_of(value);
      if (maker == nullptr || !maker->is_taken() || is_tensor(value)) return;
      if (reader != nullptr && reader->is_taken() && reader->phase == maker->phase) return;
      maker->refusal = "a plugin cannot give ONNX Runtime a sequence or an optional";
      has_refused = true;
    };
    for (const Ort::ConstValueInfo& output : outputs_) check(output, nullptr);
    for (auto reader = entries_.rbegin(); reader != entries_.rend(); ++reader) {
      for (const Ort::ConstValueInfo& value : values_read(reader->node)) check(value, &*reader);
    }
    return has_refused;
  }

  /// Older hosts do not feed a part what only a graph within one of its nodes reads.
  bool refuse_hidden_inputs() {
    constexpr int feeds_them_since = 30;
    if (host_release >= feeds_them_since) return false;
    std::set<std::pair<std::size_t, std::string>> visible;
    for (const Entry& entry : entries_) {
      if (!entry.is_taken()) continue;
      for (const auto& values : {entry.node.GetInputs(), entry.node.GetOutputs()}) {
        for (const Ort::ConstValueInfo& value : values) {
          if (value != nullptr) visible.emplace(entry.phase, value.GetName());
        }
      }
    }
    for (Entry& entry : entries_) {
      for (const Ort::ConstValueInfo& value : entry.node.GetImplicitInputs()) {
        if (!entry.is_taken() || value.IsConstantInitializer() ||
            visible.contains({entry.phase, value.GetName()}))
          continue;
        entry.refusal =
            "before 1.30, ONNX Runtime may not give it the outer value '" + value.GetName() + "'";
        return true;
      }
    }
    return false;
  }

  std::vector<Ort::ConstValueInfo> outputs_;
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> makers_;
};

}  // namespace

Partition partition(Ort::ConstGraph graph) {
  const Ort::ConstNode parent = graph.GetParentNode();
  if (parent != nullptr && why_refused(graph, parent).empty()) return {};
  return Partitioner(graph).result();
}

}  // namespace syclone::ort
