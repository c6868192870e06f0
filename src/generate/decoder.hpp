// A decoder on a device.
#pragma once

#include <memory>

#include "generate/step.hpp"

namespace syclone::generate {

/// What a batch steers its steps by, as `StepGraph` names them. All are on the device.
struct Controls {
  Tensor leading;
  Tensor trailing;
  Tensor settings;
  Tensor marks;
  Tensor next;
  Tensor history;  ///< The host can read it too.
};

/// One thread at a time may use it.
class Decoder {
 public:
  /// For sequences of about `length` tokens: some models change their rotary tables at a length.
  Decoder(std::shared_ptr<const ir::Model> model, std::int64_t length, Device& device,
          const runtime::Settings& settings);

  [[nodiscard]] bool serves(std::int64_t length) const;
  [[nodiscard]] const StepGraph& step() const { return step_; }
  [[nodiscard]] Device& device() const { return device_; }
  /// Whether all that it remembers of a sequence is in caches, where positions can be hidden or
  /// dropped.
  [[nodiscard]] bool has_only_caches() const { return caches_.size() == step_.links.size(); }
  [[nodiscard]] bool takes_unequal_lengths() const;

  /// The last batch's, if it is done with them: allocating them takes as long as a token.
  std::shared_ptr<const Controls> controls(std::int64_t batch);
  /// Fills a tensor that no step is using.
  void upload(const Tensor& to, const void* from);

  /// The step's inputs for a new batch, but for the ids.
  runtime::StepInputs begin(const Controls& controls, const Tensors& context);

  /// Runs a step, and feeds the states back into `inputs`. `history` receives that output. Gives
  /// that, and the logits if they are wanted.
  std::vector<Tensor> run(runtime::StepInputs& inputs, const Tensor& history, bool wants_logits);

 private:
  /// The inputs whose outputs only stand in, as the branch without a cache computes them.
  Tensors compute_fixed_states(const Tensors& context);
  runtime::Stepper& stepper_for(const runtime::StepInputs& inputs);

  std::shared_ptr<const ir::Model> model_;
  Device& device_;
  runtime::Settings settings_;
  Ports ports_;
  runtime::Specialized decoder_;
  StepGraph step_;
  std::vector<passes::CachePort> caches_;
  std::shared_ptr<runtime::Stepper> padded_;
  std::shared_ptr<runtime::Stepper> plain_;
  bool has_tried_padding_ = false;
  std::shared_ptr<const Controls> controls_;
  std::unique_ptr<Queue> uploads_ = device_.make_queue(1);

  struct FirstBranch {
    std::vector<std::string> inputs;
    std::vector<std::string> results;  ///< By the inputs that they feed.
    std::unique_ptr<runtime::Engine> engine;
  };
  std::optional<FirstBranch> first_branch_;
};

}  // namespace syclone::generate
