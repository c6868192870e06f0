#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "syclone/ranks.hpp"
#include "syclone/session.hpp"

namespace syclone {

/// Both optimizers follow PyTorch's formulas.
struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

using Optimizer = std::variant<SGD, AdamW>;

/// Gives the factor of the learning rate, from the number of updates so far.
using Schedule = std::function<double(std::int64_t)>;

struct TrainerOptions {
  /// "cross_entropy", "mse", "binary_cross_entropy", or the name of an output that is the loss.
  std::string loss = "cross_entropy";
  Optimizer optimizer = AdamW{};
  SessionOptions session{};  ///< Weights and their updates stay fp32 at any precision.

  std::string output{};  ///< What is held against the labels. Default: the first.
  std::optional<std::int64_t> class_axis{};  ///< Default: the last axis, or 1 if only that fits.
  Schedule schedule{};
  std::optional<double> clip_norm{};  ///< The most that the L2 norm of all gradients may be.
  int accumulate = 1;                 ///< Steps for each update.

  /// Names of weights or of modules, in which * and ? are wildcards. Each must match something.
  std::vector<std::string> frozen{};
  std::optional<bool>
      batch_statistics{};   ///< Whether batch norms train. Default: as the model says.
  std::uint64_t seed = 0;   ///< Of dropout and other random operators.
  bool distributed = true;  ///< Else each rank under `mpirun` trains alone.

  /// Patterns like those of `frozen`. If there are any, only what they match trains. One that
  /// matches no parameter makes the constants that it matches train.
  std::vector<std::string> trainable{};

  /// Bytes for the values within a step, past which the backward pass computes activations again.
  /// Default: what the device has free.
  std::optional<std::size_t> memory_limit{};
};

/// A batch that a model is trained or scored on. The model's own loss takes no labels.
struct Batch {
  Tensors feeds;
  std::optional<Tensor> labels{};

  /// Says that each rank has its own samples. Otherwise the ranks compare their batches, and divide
  /// one that they all have.
  bool is_share = false;
};

struct Score {
  double loss = 0;  ///< The mean over `count` terms.
  double count = 0;
  std::optional<double> accuracy{};  ///< For the two cross-entropies.
};

/// Where the steps have spent their time, in seconds.
struct StepTimes {
  double compute = 0;
  double communication = 0;  ///< Waiting for other ranks, beyond what the backward pass hides.
};

/// Trains a model's weights on one device, or under `mpirun` or `srun` on one for each rank. One
/// thread at a time may call it.
class Trainer {
 public:
  explicit Trainer(const Graph& graph, const TrainerOptions& options = {});

  /// Takes less memory, as it need not keep the first weights.
  explicit Trainer(const std::filesystem::path& model, const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// Gives the loss before the update, over all ranks, which must all call it. A step that fails,
  /// as for a loss or a gradient that is not finite, changes nothing.
  double step(const Batch& batch);

  /// Does one step, and times each kernel.
  std::vector<KernelRecord> profile(const Batch& batch);

  /// Scores the whole batch on this rank, with dropout off and the running statistics.
  Score evaluate(const Batch& batch);

  /// Without a decoder's cache, which is empty in each step.
  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const DeviceInfo& device() const;
  [[nodiscard]] int threads() const;
  [[nodiscard]] bool takes_labels() const;

  /// How many classes a cross-entropy is over, if the model and the options tell.
  [[nodiscard]] std::optional<std::int64_t> classes() const;

  /// The weights that the optimizer changes, in the order of their first use.
  [[nodiscard]] std::vector<TensorInfo> parameters() const;

  /// The float initializers that the loss reads, that are no parameters, and that never change.
  [[nodiscard]] std::vector<TensorInfo> constants() const;

  /// The axis of each input that counts samples, or none.
  [[nodiscard]] std::vector<std::optional<std::int64_t>> batch_axes() const;

  [[nodiscard]] std::int64_t steps() const;
  [[nodiscard]] std::int64_t updates() const;
  [[nodiscard]] StepTimes times() const;

  /// Host copies of the weights that training changes.
  [[nodiscard]] Tensors weights() const;

  /// Replaces some of those, or none if one does not fit. The optimizer's states stay.
  void set_weights(const Tensors& weights);

  /// The model's `metadata_props`.
  [[nodiscard]] std::map<std::string, std::string> metadata() const;

  /// Writes the model as it was given, with the present weights. It predicts as `evaluate` does,
  /// and its adapters are merged. With `training`, those and the mode of dropout and batch norms
  /// stay as they were in the file.
  void save(const std::filesystem::path& path, bool training = false) const;

  /// Writes all that the next steps depend on, and `note`, whole or not at all.
  void save_checkpoint(const std::filesystem::path& path, const std::string& note = {}) const;

  /// Gives the note. A file that is of another model or does not fit throws `Error`, and changes
  /// nothing. Nor does one whose note makes `check` throw.
  std::string load_checkpoint(const std::filesystem::path& path,
                              const std::function<void(const std::string&)>& check = {});

  [[nodiscard]] int rank() const;
  [[nodiscard]] int ranks() const;

  /// How many bytes the ranks add up for each update.
  [[nodiscard]] std::size_t gradient_bytes() const;

  /// All ranks must call it, with as many numbers.
  std::vector<double> sum_over_ranks(std::vector<double> numbers);

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace syclone
