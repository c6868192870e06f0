// What a back end implements: memory, launches and replay. It knows nothing of ops.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/launch.hpp"
#include "device/target.hpp"
#include "syclone/device.hpp"

namespace syclone {

/// For each launch of a list, the earlier ones that it must wait for. It also waits for what they
/// wait for.
using Precedence = std::vector<std::vector<std::size_t>>;

/// A list of launches in the form that its device runs fastest.
class Recording {
 public:
  virtual ~Recording() = default;

  /// Gives one launch new arguments. Its kernel and its cluster size stay the same.
  virtual void update(std::size_t index, const Launch& launch) = 0;

  /// Submits the launches to the queue that recorded them.
  virtual void replay() = 0;
};

/// A point in a queue's work. Any number of threads may use it at once.
class Event {
 public:
  virtual ~Event() = default;

  virtual void wait() const = 0;

  /// Makes later work on the caller's stream wait for it.
  virtual void precede(Stream stream) const = 0;
};

/// Does what it is given in order, possibly after the call returns. One thread uses it at a time.
class Queue {
 public:
  virtual ~Queue() = default;

  virtual void submit(std::span<const Launch> launches) = 0;

  /// Null if the device has nothing faster than `submit`.
  virtual std::unique_ptr<Recording> record(std::span<const Launch> /*launches*/,
                                            const std::function<Precedence()>& /*find_order*/) {
    return nullptr;
  }

  /// Runs the launches, and gives the seconds that each took.
  virtual std::vector<double> time(std::span<const Launch> launches);

  /// Copies between the host and the device, or within the device. Host memory is free for other
  /// use when the call returns.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  /// Moves later work to the caller's stream, or back to the queue's own, and keeps the order.
  virtual void use_stream(std::optional<Stream> stream);

  /// The end of the work so far. Null if the device has no streams.
  virtual std::unique_ptr<Event> mark() { return nullptr; }

  virtual void wait() = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual DeviceInfo info() const = 0;

  /// Whether its kernels work on the host's memory.
  [[nodiscard]] virtual bool is_host() const { return false; }

  /// Whether the tests have run on a device of its kind. Any other is checked before its first use.
  [[nodiscard]] virtual bool is_proven() const { return is_host(); }

  /// The version of its driver, if it has one.
  [[nodiscard]] virtual std::string driver_version() const { return ""; }

  /// Whether `Queue::mark` gives events.
  [[nodiscard]] virtual bool has_events() const { return false; }

  /// `threads` is the session's option, which only the CPU heeds.
  [[nodiscard]] virtual Capabilities capabilities(int threads) const = 0;

  /// The fastest kernels that it can run.
  [[nodiscard]] virtual const KernelSet& kernels() const = 0;

  /// Both of those, unless SYCLONE_KERNELS asks for other kernels.
  [[nodiscard]] Target target(int threads) const;

  virtual std::unique_ptr<Queue> make_queue(int threads) = 0;

  /// Uninitialised device memory. Throws `Error` if there is not enough.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;

  /// Host memory that kernels can write to.
  virtual std::shared_ptr<void> allocate_shared(std::size_t bytes) = 0;

  /// How much more it could allocate now, if it knows.
  [[nodiscard]] virtual std::optional<std::size_t> free_bytes() { return std::nullopt; }

  /// Gives back any freed memory that the device keeps for reuse.
  virtual void trim() {}

  /// See the public `order_streams`.
  virtual void order_streams(Stream /*producer*/, std::optional<Stream> /*consumer*/) {}
};

using Devices = std::vector<std::unique_ptr<Device>>;

}  // namespace syclone

/// The entry point of a back end's module, libsyclone_backend_NAME.so, whose devices are to have
/// ids of `backend`. Throws `Error`, with the reason, if it finds no device.
extern "C" [[gnu::visibility("default")]] void syclone_open_devices(syclone::Backend backend,
                                                                    syclone::Devices& devices);
