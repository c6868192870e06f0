#include "provider.hpp"

#include <charconv>
#include <memory>
#include <string>
#include <syclone/error.hpp>
#include <vector>

#include "partition.hpp"
#include "translate.hpp"
#include "values.hpp"

namespace syclone::ort {
namespace {

int parse_threads(const std::string& text) {
  int threads = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, threads);
  if (error != std::errc() || stop != end)
    throw Error("threads is '" + text + "': expected a whole number");
  return threads;
}

SessionOptions read_options(const OrtSessionOptions& given) {
  constexpr std::string_view prefix = "ep.sycloneexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(&given, &entries));
  SessionOptions options;
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key == "ep.context_enable" && value != "0") {
      throw Error(
          "ep.context_enable is not supported: Syclone's kernels are compiled ahead, so there is "
          "no context to save");
    }
    if (!key.starts_with(prefix)) continue;
    const std::string name = key.substr(prefix.size());
    if (name == "device") {
      options.device = value;
    } else if (name == "threads") {
      options.threads = parse_threads(value);
    } else if (name == "precision") {
      options.precision = parse_precision(value);
    } else if (name == "tuning_cache") {
      options.tuning_cache = value;
    } else {
      throw Error("unknown option '" + name +
                  "': expected device, threads, precision or tuning_cache");
    }
  }
  options.device = to_string(find_device(options.device).id);
  return options;
}

/// What runs the node that ONNX Runtime has put in the place of a part.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(Ort::ConstGraph part, Ort::ConstNode node, const SessionOptions& options)
      : OrtNodeComputeInfo{},
        session_(translate(part, part.GetNodes(), node.GetOutputs(), Weights::copied), options) {
    const std::vector<TensorInfo>& wanted = session_.inputs();
    for (const Ort::ConstValueInfo& input : node.GetInputs()) {
      const std::string name = input.GetName();
      input_names_.push_back(std::ranges::count(wanted, name, &TensorInfo::name) != 0 ? name : "");
    }
    ort_version_supported = ORT_API_VERSION;
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return guarded(
          [&] { static_cast<const FusedNode*>(self)->run(Ort::KernelContext(context)); });
    };
  }

 private:
  void run(const Ort::KernelContext& context) const {
    Data feeds;
    for (std::size_t index = 0; index < input_names_.size(); ++index) {
      if (!input_names_[index].empty())
        feeds[input_names_[index]] = view_datum(context.GetInput(index));
    }
    RunOptions options;
    options.place = [&](std::size_t index, DType type, const Shape& shape) {
      const Ort::UnownedValue output = context.GetOutput(index, shape);
      const bool is_empty = std::ranges::count(shape, 0) != 0;
      return is_packed(type) || is_empty
                 ? Tensor::empty(type, shape)
                 : Tensor::borrow(const_cast<void*>(output.GetTensorRawData()), type, shape);
    };
    for (std::size_t index = 0;
         const Datum& result : session_.run_data({}, std::move(feeds), options)) {
      const auto& tensor = std::get<Tensor>(result);
      if (is_packed(tensor.dtype()))
        pack(tensor, context.GetOutput(index, tensor.shape()).GetTensorMutableRawData());
      ++index;
    }
  }

  Session session_;
  std::vector<std::string> input_names_;  ///< Empty for a constant, which the session holds.
};

}  // namespace

Provider::Provider(const OrtSessionOptions& options, const OrtLogger& logger)
    : OrtEp{}, options_(read_options(options)), logger_(&logger) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** parts, const OrtNode** nodes, std::size_t count,
               OrtNodeComputeInfo** results, OrtNode** /*contexts*/) noexcept {
    return guarded([&] {
      std::vector<std::unique_ptr<FusedNode>> made;
      while (made.size() < count) {
        made.push_back(std::make_unique<FusedNode>(Ort::ConstGraph(parts[made.size()]),
                                                   Ort::ConstNode(nodes[made.size()]),
                                                   static_cast<Provider*>(self)->options_));
      }
      for (auto& node : made) *results++ = node.release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(nodes, count)) delete static_cast<FusedNode*>(node);
  };
  GetPreferredDataLayout = [](OrtEp*, OrtEpDataLayout* layout) noexcept -> OrtStatus* {
    *layout = OrtEpDataLayout_NCHW;  // The passes choose their own.
    return nullptr;
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) const {
  const auto [parts, refusals] = partition(graph);
  for (const auto& [node, reason] : refusals) {
    log(ORT_LOGGING_LEVEL_WARNING, "Syclone leaves node '" + node.GetName() + "' (" +
                                       node.GetOperatorType() + ") to ONNX Runtime: " + reason);
  }
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                    .drop_constant_initializers = true};
  for (const auto& part : parts) {
    const std::vector<const OrtNode*> nodes(part.begin(), part.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(),
                                                                        nodes.size(), &fusion));
    log(ORT_LOGGING_LEVEL_INFO,
        "Syclone takes " + std::to_string(nodes.size()) + " nodes, on " + options_.device);
  }
}

void Provider::log(OrtLoggingLevel level, const std::string& message) const {
  if (level >= logger_.GetLoggingSeverityLevel())
    Ort::ThrowOnError(logger_.LogMessage(level, "syclone", 0, provider_name, message.c_str()));
}

}  // namespace syclone::ort
