#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "syclone/device.hpp"
#include "syclone/graph.hpp"
#include "syclone/measure.hpp"
#include "syclone/tensor.hpp"
#include "syclone/weight.hpp"

namespace syclone {

/// The lowest precision that the operands of matrix products and convolutions may have.
/// Sums stay in fp32, and inputs and outputs keep the model's types.
enum class Precision : std::uint8_t { fp32, tf32, fp16, bf16 };

/// Reads "fp32", "tf32", "fp16" or "bf16". Throws `Error` for anything else.
Precision parse_precision(std::string_view name);

using Shapes = std::map<std::string, Shape>;

struct SessionOptions {
  std::string device = "auto";  ///< See `find_device`.
  int threads = 0;              ///< For `cpu`. Zero means the cores this process may really use.
  Precision precision = Precision::fp32;

  /// The folder that keeps what `tune` finds. Empty means the user's cache.
  std::filesystem::path tuning_cache{};
};

/// Outputs that stay on the device and feed the next run, such as a KV cache. Copies share them.
class State {
 public:
  /// Forgets them, so that the next run starts anew.
  void reset();

  /// Drops the last `count` positions of its caches, as if they had not been run.
  void rewind(std::int64_t count);

  /// What the next run gets, by the inputs' names.
  [[nodiscard]] Data values() const;

 private:
  friend class Session;
  struct Contents;
  explicit State(std::shared_ptr<Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<Contents> contents_;
};

struct RunOptions {
  /// Dense tensors, on the host or the session's device, that receive the outputs of these names.
  Tensors out;

  /// Runs in order with this CUDA stream. The call then returns without waiting for the device,
  /// unless it has outputs to bring to the host. If the run then fails, `Tensor::wait` and
  /// `copy_to` throw for its results, which hold NaNs or the lowest integer.
  std::optional<Stream> stream;

  /// Feeds its inputs unless the call does, and keeps its outputs. A failed run leaves it as it
  /// was.
  std::optional<State> state{};

  /// Called on the caller's thread every so often during a long run. What it throws ends the run.
  std::function<void()> poll{};

  /// Gives the dense tensor, on the host or the session's device, for each result that is not in
  /// `out`, as soon as its shape is known. Sequences and what a state keeps are not asked for.
  std::function<Tensor(std::size_t result, DType dtype, const Shape& shape)> place{};
};

/// What a run with given input shapes does.
struct PlanInfo {
  std::vector<std::string> kernels;  ///< In launch order.
  std::size_t arena_bytes = 0;       ///< Memory for intermediate values, per concurrent run.
};

/// Is told how many of a task's steps are done. What it throws ends the task.
using Progress = std::function<void(int done, int total)>;

struct Tuning {
  std::filesystem::path file;
  std::vector<TunedProblem> problems;
};

/// Times the methods for each problem in a run with these feeds, and stores the fastest. Sessions
/// that are opened later with the same device, threads and precision use them.
Tuning tune(const Graph& graph, const Data& feeds, const SessionOptions& options = {},
            const Progress& progress = {});

/// A model compiled for one device. Any number of threads may call it at once.
class Session {
 public:
  explicit Session(const Graph& graph, const SessionOptions& options = {});
  explicit Session(const std::filesystem::path& model, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const;
  [[nodiscard]] const DeviceInfo& device() const;
  [[nodiscard]] int threads() const;

  /// Computes the named outputs, or all of them if none is named. They lie on the session's device
  /// if any feed does, and on the host otherwise.
  [[nodiscard]] std::vector<Tensor> run(const std::vector<std::string>& outputs,
                                        const Tensors& feeds, const RunOptions& options = {}) const;

  /// The same for models that take or give sequences, maps or optionals.
  [[nodiscard]] std::vector<Datum> run_data(const std::vector<std::string>& outputs, Data feeds,
                                            const RunOptions& options = {}) const;

  /// `links` maps each output that is to be kept to the input that it feeds.
  [[nodiscard]] State state(const std::map<std::string, std::string>& links) const;

  /// Plans as much of a run as shapes alone decide. Inputs of a fixed shape may be left out.
  PlanInfo prepare(const Shapes& shapes);

  /// Does one run, and times each kernel. The first run with given shapes is slower than the rest.
  [[nodiscard]] std::vector<KernelRecord> profile(const Data& feeds) const;

  /// Measures the device with this session's threads and precision, in about a second.
  [[nodiscard]] Roofline roofline() const;

  /// Replaces a weight with a copy of `value`. Later runs refold and repack what depends on it.
  void set_weight(const std::string& name, const Weight& value);

  /// Gives the session's memory back once the runs in flight end. Later runs throw `Error`.
  void close();

 private:
  struct Parts;
  friend Tuning tune(const Graph&, const Data&, const SessionOptions&, const Progress&);

  /// Uses the tuning cache unless `methods` is given.
  Session(const Graph& graph, const SessionOptions& options,
          std::optional<std::map<std::string, std::string>> methods);

  std::unique_ptr<Parts> parts_;
};

}  // namespace syclone
