// What Syclone needs of a library for communication between processes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "syclone/dtype.hpp"

namespace syclone {

/// Operations that all ranks call together. One is in flight at a time: it is started, and then
/// `poll` is called until it has ended. So the caller decides how to wait, and for how long.
class Collectives {
 public:
  enum class Reduction : std::uint8_t { sum, maximum };

  /// Host memory of float32, float64 or int64.
  struct Buffer {
    void* data;
    int count;
    DType dtype;
  };

  virtual ~Collectives() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// This rank's number among those on its machine.
  [[nodiscard]] virtual int local_rank() const = 0;

  /// The `numbers` of each rank on this machine, one after another. It waits for them.
  virtual std::vector<std::int64_t> gather_locally(std::span<const std::int64_t> numbers) = 0;

  /// These two work in place. A broadcast is from rank 0.
  virtual void start_all_reduce(const Buffer& buffer, Reduction reduction) = 0;
  virtual void start_broadcast(const Buffer& buffer) = 0;

  /// Drives the operation in flight, and says whether it has ended.
  virtual bool poll() = 0;

  /// False once another part of the program has shut the library down.
  [[nodiscard]] virtual bool is_running() const = 0;

  /// Shuts the library down, unless another part of the program started it.
  virtual void shut_down() = 0;
};

}  // namespace syclone

/// The entry of a module. Joins the other ranks, for the life of the process. Throws `Error`.
extern "C" [[gnu::visibility("default")]] syclone::Collectives* syclone_open_collectives();
