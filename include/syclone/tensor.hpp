#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "syclone/device.hpp"
#include "syclone/dtype.hpp"

namespace syclone {

using Shape = std::vector<std::int64_t>;

/// The distance between neighbours along each axis, in elements.
using Strides = std::vector<std::int64_t>;

namespace runtime {
class QueuedRun;
}

/// A typed, strided view of memory on one device. Copies share the memory.
class Tensor {
 public:
  Tensor() = default;

  /// Views `data`, which lives as long as its last owner. No strides mean row-major order.
  Tensor(std::shared_ptr<void> data, DType dtype, Shape shape, DeviceId device = {},
         Strides strides = {});

  /// Allocates uninitialised host memory.
  static Tensor empty(DType dtype, Shape shape);

  /// Views row-major memory that the caller keeps alive.
  static Tensor borrow(void* data, DType dtype, Shape shape, DeviceId device = {});

  /// A host tensor of these texts, in row-major order. Operators that read them expect UTF-8.
  static Tensor of_strings(std::vector<std::string> texts, Shape shape);

  /// The texts of such a tensor. Throws `Error` for any other.
  [[nodiscard]] std::span<const std::string> strings() const;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Strides& strides() const { return strides_; }
  [[nodiscard]] DeviceId device() const { return device_; }
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::size_t bytes() const;

  /// Whether the elements lie in row-major order without gaps.
  [[nodiscard]] bool is_dense() const;

  template <class T = void>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(data_.get());
  }

  /// Waits for the run on a stream that writes it, if there is one. Throws that run's `Error` if it
  /// failed.
  void wait() const;

  /// That run. Sessions set it, and order the runs that read the tensor after it.
  [[nodiscard]] const std::shared_ptr<runtime::QueuedRun>& producer() const { return producer_; }
  void set_producer(std::shared_ptr<runtime::QueuedRun> run) { producer_ = std::move(run); }

 private:
  std::shared_ptr<void> data_;
  DType dtype_ = DType::float32;
  Shape shape_{0};
  Strides strides_{1};
  DeviceId device_;
  std::shared_ptr<runtime::QueuedRun> producer_;
  std::shared_ptr<const std::vector<std::string>> texts_;

  friend Tensor copy_to(const Tensor& tensor, DeviceId device);
};

using Sequence = std::vector<Tensor>;

/// A map from int64 or strings, whose values are a vector. With a matrix of values, it is a
/// sequence of maps that share their keys.
struct Map {
  Tensor keys;
  Tensor values;
};

/// What a model takes or gives: a tensor, a sequence, a map, or nothing for an absent optional.
using Datum = std::variant<std::monostate, Tensor, Sequence, Map>;

using Tensors = std::map<std::string, Tensor>;
using Data = std::map<std::string, Datum>;

/// The tensor that `datum` is, or those of a sequence.
std::span<Tensor> tensors_in(Datum& datum);
std::span<const Tensor> tensors_in(const Datum& datum);

/// A dense copy of `tensor` on `device`, complete when the call returns. It calls `tensor.wait()`.
/// Strings stay on the host.
Tensor copy_to(const Tensor& tensor, DeviceId device);

/// Makes later work on `consumer` wait for what `producer` holds now. No consumer means the host.
void order_streams(DeviceId device, Stream producer, std::optional<Stream> consumer);

}  // namespace syclone
