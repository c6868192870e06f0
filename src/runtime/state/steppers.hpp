// Finds the stepper for a run with a state.
#pragma once

#include <list>
#include <set>

#include "core/fork.hpp"
#include "runtime/state/specialize.hpp"

namespace syclone::runtime {

/// Any number of threads may call it at once.
class Steppers {
 public:
  Steppers(std::shared_ptr<const ir::Model> model, Device& device, Settings settings)
      : model_(std::move(model)), device_(device), settings_(std::move(settings)) {}

  struct Found {
    std::shared_ptr<Stepper> stepper;  ///< Null if the model's own engine or executor does as well.
    std::set<std::size_t> stand_ins;   ///< The outputs for which `is_stand_in` holds.
  };

  Found find(const std::vector<passes::Feedback>& links, const StepInputs& inputs);
  void set_weight(const std::string& name, const ir::StoredTensor& value);

 private:
  /// The model for one set of links and branches.
  struct Variant {
    std::vector<passes::Feedback> links;
    Flags flags;
    std::optional<Specialized> specialized{};  ///< Empty if only the executor can run it.
    std::vector<passes::CachePort> caches{};
    std::set<std::size_t> stand_ins{};
    std::shared_ptr<Stepper> padded{};
    std::shared_ptr<Stepper> plain{};
    int attempts = 0;  ///< To pad it.
  };

  Variant& variant_for(const std::vector<passes::Feedback>& links, const StepInputs& inputs);
  [[nodiscard]] std::shared_ptr<Stepper> with_weights(std::shared_ptr<Stepper> stepper) const;

  std::shared_ptr<const ir::Model> model_;
  Device& device_;
  Settings settings_;
  Mutex mutex_;
  std::map<std::string, ir::StoredTensor> replaced_;
  std::list<Variant> variants_;  ///< The newest first.
};

}  // namespace syclone::runtime
