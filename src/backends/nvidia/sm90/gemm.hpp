// Matrix products and convolutions on Hopper. A work-group stays for tile after tile. One work-item
// has the copy engine fill a ring of stages, first with a tile's factors and then with its
// residual. One or two warpgroups empty the ring, and each of their warps finishes and stores its
// own rows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/nvidia/sm90/byte_slab.hpp"
#include "backends/nvidia/sm90/gelu.hpp"
#include "backends/nvidia/sm90/gemm_ring.hpp"
#include "backends/nvidia/sm90/slab.hpp"

namespace syclone::gpu {
namespace gemm {

using nvidia::Fragment;

inline constexpr int warp_size = HopperSchedule::warp_size;
inline constexpr int band_rows = HopperSchedule::band_rows;
inline constexpr int slab_rows = HopperSchedule::slab_rows;

/// A multiplying warp, with its rows of one tile at a time.
template <int Bands, int Columns, bool OfBytes, bool ForTraining>
class Warp {
 public:
  Warp(const HopperProduct& product, const Share& share, std::uint32_t memory, int warp)
      : product_(product),
        schedule_(product.schedule),
        share_(share),
        memory_(memory),
        ring_(schedule_, memory_),
        warp_(warp) {}

  void run() {
    int turn = 0;
#pragma nounroll
    for (int tile = share_.first_tile; tile < schedule_.tiles;
         tile += schedule_.clusters, turn ^= 1) {
      if (schedule_.in_turns && turn != warpgroup()) {
        ring_.skip(share_.steps + share_.residual_steps);
        continue;
      }
      if constexpr (OfBytes) {
        compute_from_bytes(tile);
      } else if (!compute(tile)) {
        break;
      }
    }
    hopper::await_stores();
  }

 private:
  using Bias = std::array<float, Columns / warp_size>;
  static constexpr int fragments = Columns / 8;

  static constexpr bool has_byte_slabs = Columns < row_bytes || Columns % row_bytes == 0;
  using Bytes = hopper::ByteSlab<std::min(fragments, row_bytes / 8)>;

  /// False if another group of the cluster finishes these rows.
  bool compute(int tile) {
    const ProductProblem& p = product_.problem;
    const Bias bias = fetch(p.epilogue.bias, tile);
    visit_float(p.a.type, [&]<class T>(T) {
      if constexpr (!ForTraining) {
        multiply<T>(tile);
      } else if constexpr (!std::is_same_v<T, float>) {
        schedule_.across == Across::neither ? multiply<T>(tile)
        : schedule_.across == Across::b     ? multiply<T, Across::b>(tile)
                                            : multiply<T, Across::both>(tile);
      }
    });
    scale_and_add(bias);
    add_float_residual();
    if (schedule_.splits > 1 && !join_splits()) return false;
    if constexpr (ForTraining) meet_companion(tile);
    is_gated() ? apply_gate() : activate();
    store_floats(tile);
    return true;
  }

  void compute_from_bytes(int tile) {
    const ProductProblem& p = product_.problem;
    const ByteProduct& bytes = product_.bytes;
    Bias bias = fetch(p.epilogue.bias, tile);
    Bias scales = fetch(bytes.scales, tile);
    if (p.a.type == DType::float8_e4m3fn) {
      multiply<hopper::Float8>(tile);
    } else {
      p.a.type == DType::uint8 ? multiply<std::uint8_t>(tile) : multiply<std::int8_t>(tile);
    }
    free_slabs();
    if (bytes.column_sums != nullptr) take_zero_point_off(tile);
    if (bytes.scales == nullptr) return store_slabs<float>(tile);
    if (p.a.type != DType::float8_e4m3fn)
      transform([](float x) { return static_cast<float>(sycl::bit_cast<std::int32_t>(x)); });
#pragma unroll
    for (std::size_t index = 0; index < scales.size(); ++index) {
      scales[index] *= bytes.own.sign;
      bias[index] = sycl::fma(bias[index], bytes.own.sign, bytes.own.base);
    }
    by_column<2>({scales, bias},
                 [](float sum, float scale, float shift) { return sycl::fma(sum, scale, shift); });

    if constexpr (has_byte_slabs) {
      if (p.c.type == DType::uint8 || p.c.type == DType::int8) return store_integers(tile);
    }
    add_float_residual();
    activate();
    if constexpr (has_byte_slabs) {
      if (p.c.type == DType::float8_e4m3fn) {
        return store_bytes(tile, [&](float low, float high) {
          return hopper::to_float8(low * bytes.c_scale, high * bytes.c_scale);
        });
      }
    }
    store_floats(tile);
  }

  [[nodiscard]] int warpgroup() const { return warp_ / 4; }
  [[nodiscard]] int warpgroup_row() const {
    return schedule_.in_turns ? 0 : warpgroup() * Bands * band_rows;
  }
  [[nodiscard]] int slab_row(int band) const {
    return warpgroup_row() + band * band_rows + warp_ % 4 * slab_rows;
  }
  [[nodiscard]] std::uint32_t slab(int index) const {
    return memory_ + schedule_.slabs_offset() +
           (warp_ * schedule_.slabs + index) * HopperSchedule::slab_bytes;
  }

  template <class Function>
  void transform(const Function& function) {
#pragma unroll
    for (int index = 0; index < Bands * Columns / 2; ++index) {
      float& sum = sums_[index / 4 / fragments][index / 4 % fragments][index % 4];
      hopper::pin(sum = function(sum));
    }
  }

  void free_slabs() {
    hopper::await_stores();
    hopper::sync_warp();
    next_slab_ = 0;
    reuses_slabs_ = false;
  }

  /// The warp's slabs take turns, so that one is filled while the one before it leaves.
  std::uint32_t take_slab() {
    if (next_slab_ == schedule_.slabs) next_slab_ = 0, reuses_slabs_ = true;
    if (reuses_slabs_) {
      schedule_.slabs > 1 ? hopper::await_stores<1>() : hopper::await_stores();
      hopper::sync_warp();
    }
    return slab(next_slab_++);
  }

  void release(Barrier stage) const {
    if (!hopper::is_elected()) return;
    stage.arrive();
    if (ForTraining && schedule_.in_pairs) stage.arrive_in(share_.rank_in_pair() ^ 1);
  }

  /// A tile's part of a vector of words, or zeros. It only starts the loads, which products hide.
  [[nodiscard]] Bias fetch(const void* vector, int tile) const {
    const ProductProblem& p = product_.problem;
    Bias part{};
    if (vector == nullptr || share_.split != 0) return part;
    const Corner corner = share_.locate(schedule_, tile);
    const int first = corner.column + static_cast<int>(nvidia::fresh_lane());
#pragma unroll
    for (int index = 0; index < Columns / warp_size; ++index) {
      const int column = sycl::min(first + index * warp_size, p.n - 1);
      part[index] = static_cast<const float*>(vector)[corner.batch * p.bias_batch_stride + column];
    }
    return part;
  }

  /// A barrier tells only two phases apart, so a warpgroup may not look at its stages until all
  /// those before them have arrived.
  void await_turn() const {
    if (warpgroup() == 0) {
      asm volatile("bar.sync 1, 256;" ::: "memory");
    } else {
      asm volatile("bar.sync 2, 256;" ::: "memory");
    }
  }

  void pass_turn() const {
    Ring ahead = ring_;
#pragma nounroll
    for (int step = 0; step < share_.residual_steps; ++step, ahead.advance()) ahead.await();
    if (warpgroup() == 0) {
      asm volatile("bar.arrive 2, 256;" ::: "memory");
    } else {
      asm volatile("bar.arrive 1, 256;" ::: "memory");
    }
  }

  template <class T, Across Reading = Across::neither>
  void multiply(int tile) {
    transform([](float) { return 0.0F; });

    if (schedule_.in_turns && tile != share_.first_tile) await_turn();
    Barrier previous{};
#pragma nounroll
    for (int step = 0; step < share_.steps; ++step, ring_.advance()) {
      ring_.await();
      hopper::start_step<T, Reading>(sums_, ring_.a(warpgroup_row()), ring_.b(step));
      hopper::await_products<1>();
      if (step > 0) release(previous);
      previous = ring_.free();
    }
    if (schedule_.in_turns && tile + schedule_.clusters < schedule_.tiles) pass_turn();
    hopper::finish_steps(sums_);
    release(previous);
  }

  /// Replaces each sum by `function(sum, first, last)`, with its column's elements of the first and
  /// the last vector. Those pass through a slab to reach the lanes that have their columns.
  template <int Count, class Function>
  void by_column(const std::array<Bias, Count>& vectors, const Function& function) {
    const unsigned lane = nvidia::fresh_lane();
#pragma unroll
    for (int index = 0; index < Count * Columns / warp_size; ++index)
      hopper::local<float>(slab(0) + lane * 4)[index * warp_size] =
          vectors[index * warp_size / Columns][index % (Columns / warp_size)];
    hopper::sync_warp();
    const auto* const pairs = hopper::local<Floats<2>>(slab(0) + lane % 4 * 8);
#pragma unroll
    for (int column = 0; column < fragments; ++column) {
      const Floats<2> first = pairs[column * 4];
      const Floats<2> last = pairs[(Count - 1) * Columns / 2 + column * 4];
#pragma unroll
      for (int index = 0; index < 4 * Bands; ++index) {
        float& sum = sums_[index / 4][column][index % 4];
        hopper::pin(sum = function(sum, first[index % 2], last[index % 2]));
      }
    }
    hopper::sync_warp();
  }

  void scale_and_add(const Bias& bias) {
    const Epilogue& epilogue = product_.problem.epilogue;
    free_slabs();
    if (epilogue.bias == nullptr && epilogue.scale == 1) return;
    by_column<1>({bias}, [&](float sum, float shift, float) {
      return sycl::fma(sum, epilogue.scale, shift);
    });
  }

  void take_zero_point_off(int tile) {
    const Source& source = product_.bytes.a_zero_point;
    const int zero_point =
        source.type == DType::uint8 ? *source.as<std::uint8_t>() : *source.as<std::int8_t>();
    by_column<1>({fetch(product_.bytes.column_sums, tile)}, [&](float sum, float total, float) {
      return sycl::bit_cast<float>(sycl::bit_cast<int>(sum) -
                                   zero_point * sycl::bit_cast<int>(total));
    });
  }

  /// Calls `add(address, sums)` for each slab of the residual, which has `Fragments` fragments.
  template <int Fragments, class Add>
  void for_each_residual(const Add& add) {
#pragma unroll
    for (int first = 0; first < fragments; first += Fragments, ring_.advance()) {
      ring_.await();
#pragma unroll
      for (int band = 0; band < Bands; ++band) add(ring_.a(slab_row(band)), &sums_[band][first]);
      // The copy engine must not refill the stage before these reads are done.
      hopper::publish_writes();
      hopper::sync_warp();
      release(ring_.free());
    }
  }

  template <class Stored, class Function>
  void combine_with_ring(const Function& function) {
    using Slab = hopper::Slab<Stored>;
    for_each_residual<Slab::fragments>(
        [&](std::uint32_t address, Fragment* sums) { Slab(address).combine_into(sums, function); });
  }

  void add_float_residual() {
    if (share_.residual_steps == (ForTraining ? schedule_.slope_steps : 0)) return;
    visit_float(product_.problem.epilogue.residual.type, [&]<class Stored>(Stored) {
      combine_with_ring<Stored>([](float sum, float x) { return sum + x; });
    });
  }

  void meet_companion(int tile) {
    const auto meet = [&]<class Half>(Half) {
      if (schedule_.companion == Companion::relu_slope) {
        combine_with_ring<Half>([](float sum, float y) { return y != 0 ? sum : 0; });
      } else if (schedule_.companion == Companion::kept_slope) {
        combine_with_ring<Half>([](float sum, float slope) { return sum * slope; });
      } else if (schedule_.companion == Companion::gelu) {
        using Slab = hopper::Slab<Half>;
        store<Slab::fragments>(
            tile, product_.companion,
            [](std::uint32_t address, Fragment* sums) {
              Slab(address).write(sums, [](float& x) { return apply_gelu_with_slope(x); });
            },
            [](std::uint32_t, const Corner&) {});
      }
    };
    product_.problem.a.type == DType::float16 ? meet(Float16{}) : meet(BFloat16{});
  }

  void limit(const ByteRounding& rounding) {
    if (rounding.lowest > 0 || rounding.highest < 255)
      transform([&](float x) { return sycl::clamp(x, rounding.lowest, rounding.highest); });
  }

  void add_quantized_residual() {
    const QuantizedSum& sum = product_.bytes.sum;
    const std::uint32_t flips = product_.problem.epilogue.residual.type == DType::int8 ? 0x8080 : 0;
    const float own_scale = sum.own_scale * hopper::byte_unit;
    const float scale = sum.scale * hopper::byte_unit;
    for_each_residual<row_bytes / 8>([&](std::uint32_t address, Fragment* sums) {
      Bytes(address).combine_into(sums, [&](float* pair, std::uint32_t bytes) {
        const Floats<2> own = hopper::from_bytes(hopper::to_bytes(pair[0], pair[1]));
        const Floats<2> other = hopper::from_bytes(bytes ^ flips);
#pragma unroll
        for (int side = 0; side < 2; ++side)
          hopper::pin(pair[side] = sycl::fma(own[side], own_scale,
                                             sycl::fma(other[side], scale, sum.offset)));
      });
    });
  }

  void store_integers(int tile) {
    const ByteProduct& bytes = product_.bytes;
    if (share_.residual_steps > 0) {
      limit(bytes.own);
      add_quantized_residual();
    }
    limit(bytes.last);
    const std::uint32_t flips =
        (bytes.last.sign < 0 ? 0xFFFF : 0) ^ (product_.problem.c.type == DType::int8 ? 0x8080 : 0);
    store_bytes(tile, [&](float low, float high) {
      return static_cast<std::uint16_t>(hopper::to_bytes(low, high) ^ flips);
    });
  }

  /// Each warp's rows are added up by one group of the cluster, in a fixed order and in the memory
  /// of its ring. Says whether that is this group.
  bool join_splits() {
    constexpr int count = Bands * fragments;
    const int owner = warp_ & (schedule_.splits - 1);
    const unsigned lane = nvidia::fresh_lane();
    const auto mailbox = [&](int split) {
      return memory_ + ((warp_ - owner + split) * count * warp_size + lane) * vector_bytes;
    };
    hopper::sync_cluster();
    if (owner != share_.split) {
      const std::uint32_t to = hopper::in_group(owner, mailbox(share_.split));
#pragma unroll
      for (int index = 0; index < count; ++index) {
        const Fragment& sums = sums_[index / fragments][index % fragments];
        asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(
                         to + index * warp_size * vector_bytes),
                     "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3])
                     : "memory");
      }
    }
    hopper::sync_cluster();
    if (owner != share_.split) return false;
#pragma nounroll
    for (int split = 0; split < schedule_.splits; ++split) {
      if (split == owner) continue;
#pragma unroll
      for (int index = 0; index < count; ++index) {
        const Quad part = hopper::local<Quad>(mailbox(split))[index * warp_size];
#pragma unroll
        for (int at = 0; at < quad; ++at)
          hopper::pin(sums_[index / fragments][index % fragments][at] += part[at]);
      }
    }
    return true;
  }

  [[nodiscard]] bool is_gated() const {
    return !OfBytes && !ForTraining && Columns % HopperSchedule::gated_columns == 0 &&
           schedule_.gate != Activation::Kind::none;
  }

  /// A lane has both factors, four fragments apart. Their products go to the first half of a band.
  void apply_gate() {
    const auto apply = [&](const auto& open) {
#pragma unroll
      for (int index = 0; index < Bands * Columns / 4; ++index) {
        auto& band = sums_[index / (Columns / 4)];
        const int to = index / 4 % (fragments / 2);
        const int from = to + to / 4 * 4;
        hopper::pin(band[to][index % 4] = open(band[from][index % 4]) * band[from + 4][index % 4]);
      }
    };
    using Kind = Activation::Kind;
    if (schedule_.gate == Kind::silu) return apply(Activation{Kind::silu});
    schedule_.gate == Kind::gelu ? apply([](float x) { return quick_gelu(x); })
                                 : apply(Activation{Kind::gelu_tanh});
  }

  void activate() {
    using Kind = Activation::Kind;
    const Activation& activation = product_.problem.epilogue.activation;
    switch (activation.kind) {
      case Kind::none: return;
      case Kind::clamp: return transform([&](float x) { return activation.clamp(x); });
      case Kind::leaky_relu:
        return transform(Activation{.kind = Kind::leaky_relu, .slope = activation.slope});
      case Kind::hard_swish: return transform(Activation{Kind::hard_swish});
      case Kind::sigmoid: return transform(Activation{Kind::sigmoid});
      case Kind::gelu: return transform([](float x) { return quick_gelu(x); });
      case Kind::gelu_tanh: return transform(Activation{Kind::gelu_tanh});
      case Kind::silu: return transform(Activation{Kind::silu});
    }
  }

  /// Stores the tile in slabs of `Fragments` fragments. `write(address, sums)` fills one, and
  /// `copy(address, corner)` stands in for the copy engine.
  template <int Fragments, class Write, class Copy>
  void store(int index, const TensorMap& map, const Write& write, const Copy& copy) {
    const Corner tile = share_.locate(schedule_, index);
#pragma unroll
    for (int first = 0; first < Bands * fragments; first += Fragments) {
      if (is_gated() && first % fragments >= fragments / 2) continue;
      const std::uint32_t address = take_slab();
      write(address, &sums_[first / fragments][first % fragments]);
      hopper::publish_writes();
      hopper::sync_warp();
      const Corner at{(is_gated() ? tile.column / 2 : tile.column) + first % fragments * 8,
                      tile.row + slab_row(first / fragments), tile.batch};
      if (!OfBytes && !ForTraining && !schedule_.stores_boxes) {
        copy(address, at);
      } else if (hopper::is_elected()) {
        hopper::store_box(address, map, at);
      }
    }
  }

  template <class Stored>
  void store_slabs(int tile) {
    using Slab = hopper::Slab<Stored>;
    const ProductProblem& p = product_.problem;
    store<Slab::fragments>(
        tile, product_.c,
        [](std::uint32_t address, const Fragment* sums) { Slab(address).write(sums); },
        [&](std::uint32_t address, const Corner& at) {
          Slab(address).copy_to(
              p.c.as<Stored>() +
                  (at.batch * p.c_batch_stride + at.row * p.c_row_stride + at.column),
              p.c_row_stride, sycl::min(slab_rows, p.m - at.row), p.n - at.column);
        });
  }

  void store_floats(int tile) {
    visit_float(product_.problem.c.type, [&]<class Stored>(Stored) { store_slabs<Stored>(tile); });
  }

  template <class Pack>
  void store_bytes(int tile, const Pack& pack) {
    store<std::min(fragments, row_bytes / 8)>(
        tile, product_.c,
        [&](std::uint32_t address, const Fragment* sums) { Bytes(address).write(sums, pack); },
        [](std::uint32_t, const Corner&) {});
  }

  const HopperProduct& product_;
  const HopperSchedule& schedule_;
  const Share& share_;
  std::uint32_t memory_;
  Ring ring_;
  int warp_;
  int next_slab_ = 0;
  bool reuses_slabs_ = false;
  std::array<hopper::Band<Columns>, Bands> sums_;
};

}  // namespace gemm

template <int Bands, int Columns, bool OfBytes, bool ForTraining>
void run(const HopperGemm<Bands, Columns, OfBytes, ForTraining>& kernel, const WorkItem& item) {
  using namespace gemm;
  const HopperSchedule& schedule = kernel.schedule;
  const Share share(schedule, item.group());
  const int warp = nvidia::uniform(item.thread() / warp_size);
  const std::uint32_t memory =
      nvidia::uniform(static_cast<int>(nvidia::shared_address(item.local_memory)));
  Ring ring(schedule, memory);
  if (warp == schedule.warps() && hopper::is_elected()) {
    hopper::prefetch_map(kernel.a);
    hopper::prefetch_map(kernel.b);
    if (schedule.stores_boxes) hopper::prefetch_map(kernel.c);
    if (share.residual_steps > schedule.slope_steps) hopper::prefetch_map(kernel.residual);
    if (ForTraining && schedule.companion != Companion::none)
      hopper::prefetch_map(kernel.companion);
    ring.initialize();
  }
  const bool in_pairs = ForTraining && schedule.in_pairs;
  in_pairs ? hopper::sync_cluster() : item.barrier();
  if (!ForTraining && warp < schedule.warps())
    prefetch_weights(kernel.problem, item, schedule.warps() * warp_size);
  WorkItem::await_inputs();

  if (warp < schedule.warps()) {
    Warp<Bands, Columns, OfBytes, ForTraining>(kernel, share, memory, warp).run();
  } else if (hopper::is_elected()) {
    load_tiles<ForTraining>(kernel, share, ring);
  }
  if (!in_pairs) return;
  hopper::sync_warp();
  hopper::sync_cluster();  // The other group may still signal this one's barriers.
}

}  // namespace syclone::gpu
