// A program on a device. Inference and training both run branches, loops and sequences through it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/strings.hpp"
#include "runtime/control/values.hpp"

namespace syclone::ir {
struct Program;
}

namespace syclone::runtime::control {

/// Any number of threads may call it at once.
class Executor {
 public:
  using Provider = std::function<std::shared_ptr<const ir::Program>()>;

  /// It asks for the program when it first runs.
  Executor(Provider provider, Device& device, const Settings& settings)
      : provider_(std::move(provider)), placement_{device, device.info().id, settings} {}

  /// Gives the outputs at the positions `outputs`, each on the device or else on the host. They are
  /// dense, and share memory with nothing. `fed` has other values for initializers, by their names.
  std::vector<Datum> run(std::span<const Datum> inputs, const Data& fed,
                         const std::vector<std::size_t>& outputs,
                         const std::vector<bool>& on_device, StringPool& strings);

  /// Drops all that was compiled.
  void set_weight(const std::string& name, const ir::StoredTensor& value);

 private:
  struct Loaded;

  std::shared_ptr<Loaded> load();

  Provider provider_;
  Placement placement_;
  Mutex mutex_;
  std::map<std::string, ir::StoredTensor> replaced_;
  std::shared_ptr<Loaded> loaded_;
};

}  // namespace syclone::runtime::control
