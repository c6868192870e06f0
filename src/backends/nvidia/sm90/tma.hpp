// Hopper's copy engine (TMA), the barriers that it signals, and clusters of work-groups.
// Addresses are those of `nvidia::shared_address`.
#pragma once

#include <array>
#include <cstdint>

#include "backends/nvidia/tensor_map.hpp"
#include "ops/kernels/window.hpp"

namespace syclone::gpu::hopper {

/// True in one lane of the warp, which the compiler then knows to be alone.
inline bool is_elected() {
  std::uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

inline void sync_warp() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

/// Waits for all work-items of the cluster that have not ended.
inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// The same place in another group of the cluster.
inline std::uint32_t in_group(int rank, std::uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// Completes a phase when enough work-items have arrived, and all expected bytes.
struct Barrier {
  void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  static void publish_initialized() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::
                     : "memory");
  }

  void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  /// At the same barrier of a group of the cluster.
  void arrive_in(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_group(rank, address))
                 : "memory");
  }

  /// Waits for the current phase if it has this parity.
  void wait(std::uint32_t parity) const {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        " @!done bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }

  std::uint32_t address;
};

/// Writes 16 bytes to a group of the cluster, and counts them on that group's barrier.
inline void send_chunk(int rank, std::uint32_t to, const std::array<std::uint32_t, 4>& words,
                       Barrier arrived) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4},"
      " [%5];" ::"r"(in_group(rank, to)),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
      "r"(in_group(rank, arrived.address))
      : "memory");
}

/// The first element of a box of `TensorMap::Kind::matrices`.
struct Corner {
  int column;
  int row;
  int batch;
};

inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

inline void load_box(std::uint32_t to, const TensorMap& map, const Corner& at, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(at.column), "r"(at.row), "r"(at.batch), "r"(arrived.address)
      : "memory");
}

/// The same into both groups of a cluster, each of whose barriers it signals.
inline void load_box_for_pair(std::uint32_t to, const TensorMap& map, const Corner& at,
                              Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
      "cluster"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(at.column), "r"(at.row), "r"(at.batch), "r"(arrived.address),
      "h"(std::uint16_t{3})
      : "memory");
}

/// Loads a box of `TensorMap::Kind::stacks`.
inline void load_box(std::uint32_t to, const TensorMap& map, const Corner& at, int stack,
                     Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(at.column), "r"(at.row), "r"(at.batch), "r"(stack), "r"(arrived.address)
      : "memory");
}

/// Loads whole vectors as they lie.
inline void load_bytes(std::uint32_t to, const void* from, int bytes, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(arrived.address)
      : "memory");
}

/// Loads one tap of the windows from `origin` on.
inline void load_taps(std::uint32_t to, const TensorMap& map, const Window::Point& origin,
                      const Window::Point& shift, int channel, Barrier arrived) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(origin.x), "r"(origin.y), "r"(origin.image),
      "r"(arrived.address), "h"(static_cast<std::uint16_t>(shift.x)),
      "h"(static_cast<std::uint16_t>(shift.y))
      : "memory");
}

inline void store_box(std::uint32_t from, const TensorMap& map, const Corner& at) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];"
      " cp.async.bulk.commit_group;" ::"r"(from),
      "l"(&map), "r"(at.column), "r"(at.row), "r"(at.batch)
      : "memory");
}

/// The same for `TensorMap::Kind::stacks`.
inline void store_box(std::uint32_t from, const TensorMap& map, const Corner& at, int stack) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];"
      " cp.async.bulk.commit_group;" ::"r"(from),
      "l"(&map), "r"(at.column), "r"(at.row), "r"(at.batch), "r"(stack)
      : "memory");
}

/// Waits until all but the last `Pending` of this work-item's stores have left local memory.
template <int Pending = 0>
void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace syclone::gpu::hopper
