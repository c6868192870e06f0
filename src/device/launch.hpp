// One call of one kernel, in the form that every device takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "core/shape.hpp"

namespace syclone {

/// How a kernel's work is split: into work-groups on a GPU, into tasks on the CPU.
struct Grid {
  std::int64_t groups = 0;
  int group_size = 1;
  int local_bytes = 0;
  int cluster_size = 1;  ///< So many groups run together, and reach each other's local memory.
  int descriptors = 0;   ///< The kernel begins with so many of tensors, for the device to encode.
};

/// Computes one output element per index, on any device.
template <class K>
concept PortableKernel = requires(const K& kernel, std::uint32_t index) {
  kernel.count;
  kernel(index);
};

/// Runs in tasks on the CPU's threads.
template <class K>
concept CpuKernel = requires(const K& kernel, std::int64_t task) {
  kernel.tasks();
  kernel.run(task);
};

/// Runs in work-groups. Its body is SYCL, which only the device modules compile.
template <class K>
concept GpuKernel = requires(const K& kernel) { kernel.grid(); };

/// On a device that lets a kernel start while the one before it still runs.
enum class Start : std::uint8_t {
  early,        ///< It touches no memory until that one has ended.
  reads_early,  ///< It may read weights, and so must not be the first of a run.
  late,         ///< Its few work-groups would crowd onto the first multiprocessors to come free.
};

template <class K>
constexpr Start start_of() {
  if constexpr (requires { K::starts_late; }) return Start::late;
  return requires { K::awaits_inputs_itself; } ? Start::reads_early : Start::early;
}

inline constexpr int portable_group_size = 256;

class Launch {
 public:
  template <class K>
    requires PortableKernel<K> || CpuKernel<K> || GpuKernel<K>
  explicit Launch(const K& kernel) : type_(&typeid(K)), bytes_(sizeof(K)), start_(start_of<K>()) {
    static_assert(std::is_trivially_copyable_v<K>);
    static_assert(GpuKernel<K> || alignof(K) <= alignof(std::max_align_t));
    std::memcpy(bytes_.data(), &kernel, sizeof(K));
    if constexpr (PortableKernel<K>) {
      grid_ = {ceil_div<std::int64_t>(kernel.count, portable_group_size), portable_group_size};
      run_on_host_ = [](const void* bytes, std::int64_t group) {
        const K& self = *static_cast<const K*>(bytes);
        const auto first = static_cast<std::uint32_t>(group * portable_group_size);
        for (auto index = first; index < self.count && index < first + portable_group_size;
             ++index) {
          self(index);
        }
      };
    } else if constexpr (CpuKernel<K>) {
      grid_ = {kernel.tasks()};
      run_on_host_ = [](const void* bytes, std::int64_t task) {
        static_cast<const K*>(bytes)->run(task);
      };
    } else {
      grid_ = kernel.grid();
    }
  }

  /// The mangled name of the kernel's type, by which a device module finds its code.
  [[nodiscard]] const char* symbol() const { return type_->name(); }

  /// The kernel's name for people, such as "cpu::Gemm".
  [[nodiscard]] std::string name() const;

  [[nodiscard]] const Grid& grid() const { return grid_; }
  [[nodiscard]] Start start() const { return start_; }
  [[nodiscard]] const void* kernel() const { return bytes_.data(); }
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

  void run_on_host(std::int64_t group) const { run_on_host_(bytes_.data(), group); }

 private:
  const std::type_info* type_;
  std::vector<std::byte> bytes_;
  Start start_;
  Grid grid_;
  void (*run_on_host_)(const void*, std::int64_t) = nullptr;
};

}  // namespace syclone
