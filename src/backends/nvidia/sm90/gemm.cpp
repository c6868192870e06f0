// Matrix products and convolutions on Hopper. A work-group stays for tile after tile. One work-item
// has the copy engine fill a ring of stages, first with a tile's factors and then with its
// residual. One or two warpgroups empty the ring, and each of their warps finishes and stores its
// own rows.
#include <array>
#include <cstdint>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/nvidia/products.hpp"
#include "backends/nvidia/sm90/slab.hpp"
#include "backends/nvidia/sm90/tma.hpp"
#include "backends/nvidia/sm90/wgmma.hpp"

namespace syclone::gpu {
namespace {

using hopper::Barrier;
using hopper::Corner;
using nvidia::Fragment;

constexpr int warp_size = HopperSchedule::warp_size;
constexpr int band_rows = HopperSchedule::band_rows;
constexpr int slab_rows = HopperSchedule::slab_rows;

/// A position in the ring. A stage is "full" once it has arrived, and "free" once it has been read.
class Ring {
 public:
  Ring(const HopperSchedule& schedule, std::uint32_t memory)
      : schedule_(schedule), memory_(memory), barriers_(memory + schedule.barriers_offset()) {}

  void initialize() {
    const int readers = schedule_.warps() / (schedule_.in_turns ? 2 : 1);
    for (Ring ring = *this; ring.lap_ == 0; ring.advance()) {
      ring.full().initialize(1);
      ring.free().initialize(readers);
    }
    Barrier::publish_initialized();
  }

  [[nodiscard]] std::uint32_t a(int row) const {
    return memory_ + (stage_ * schedule_.rows + row) * row_bytes;
  }
  [[nodiscard]] std::uint32_t b(int step) const {
    return memory_ + schedule_.b_offset() +
           (schedule_.keeps_b ? step : stage_) * schedule_.columns * row_bytes;
  }
  [[nodiscard]] Barrier free() const {
    return {full().address + HopperSchedule::stage_barrier_bytes / 2};
  }

  /// Waits until the stage can take `bytes`, and gives the barrier that they must signal.
  [[nodiscard]] Barrier reserve(int bytes) const {
    free().wait(~lap_ & 1);
    full().arrive_and_expect(bytes);
    return full();
  }

  void await() const { full().wait(lap_ & 1); }

  void advance() {
    if (++stage_ < schedule_.stages.value()) return;
    stage_ = 0;
    ++lap_;
  }

  void skip(int steps) {
    std::uint32_t laps = stage_ + steps;
    stage_ = schedule_.stages.peel(laps);
    lap_ += laps;
  }

 private:
  [[nodiscard]] Barrier full() const {
    return {barriers_ + stage_ * HopperSchedule::stage_barrier_bytes};
  }

  const HopperSchedule& schedule_;
  std::uint32_t memory_;
  std::uint32_t barriers_;
  int stage_ = 0;
  std::uint32_t lap_ = 0;
};

/// A work-group's tiles, and its part of each.
struct Share {
  Share(const HopperSchedule& schedule, std::uint32_t group) {
    const int shift = sycl::ctz(schedule.splits);
    first_tile = static_cast<int>(group >> shift);
    split = static_cast<int>(group) & (schedule.splits - 1);
    first_step = (split * schedule.steps) >> shift;
    steps = (((split + 1) * schedule.steps) >> shift) - first_step;
    residual_steps = split == 0 ? schedule.residual_steps : 0;
  }

  [[nodiscard]] Corner locate(const HopperSchedule& schedule, std::uint32_t tile) const {
    std::uint32_t stripe = schedule.batch_tiles.peel(tile);
    std::uint32_t column = schedule.stripe_tiles.peel(stripe);
    const Divisor height = static_cast<int>(stripe) == schedule.last_stripe
                               ? schedule.last_height
                               : schedule.stripe_height;
    const int row = static_cast<int>(stripe) * schedule.stripe_height.value() + height.peel(column);
    return {static_cast<int>(column) * schedule.columns, row * schedule.rows,
            static_cast<int>(tile)};
  }

  int first_tile;
  int split;
  int first_step;
  int steps;
  int residual_steps;
};

int row_elements(DType type) { return type == DType::float32 ? row_bytes / 4 : row_bytes / 2; }

void load_factors(const HopperProduct& product, const Share& share, const Corner& tile,
                  bool needs_b, Ring& ring) {
  const ProductProblem& p = product.problem;
  const HopperSchedule& schedule = product.schedule;
  const int a_batch = p.a_batch.axes[0].stride != 0 ? tile.batch : 0;
  const int b_batch = p.b_batch.axes[0].stride != 0 ? tile.batch : 0;

  const Window::Point origin = p.window.origin(tile.row);
  std::uint32_t tap = share.first_step;
  int channel = schedule.tap_steps.peel(tap) * row_elements(p.a.type);
  Window::Point shift = p.window.shift(tap);
#pragma nounroll
  for (int step = 0; step < share.steps; ++step, ring.advance()) {
    const Barrier full =
        ring.reserve((schedule.rows + (needs_b ? schedule.columns : 0)) * row_bytes);
    if (p.windowed) {
      hopper::load_taps(ring.a(0), product.a, origin, shift, channel, full);
    } else {
      hopper::load_box(ring.a(0), product.a, {channel, tile.row, a_batch}, full);
    }
    if (needs_b)
      hopper::load_box(ring.b(step), product.b,
                       {channel, tile.column, b_batch + static_cast<int>(tap)}, full);
    channel += row_elements(p.a.type);
    if (channel >= p.depth) {
      channel = 0;
      shift = p.window.shift(++tap);
    }
  }
}

void load_tiles(const HopperProduct& product, const Share& share, Ring ring) {
  const HopperSchedule& schedule = product.schedule;
#pragma nounroll
  for (int tile = share.first_tile; tile < schedule.tiles; tile += schedule.clusters) {
    Corner corner = share.locate(schedule, tile);
    load_factors(product, share, corner, !schedule.keeps_b || tile == share.first_tile, ring);
#pragma nounroll
    for (int step = 0; step < share.residual_steps; ++step, ring.advance()) {
      hopper::load_box(ring.a(0), product.residual, corner,
                       ring.reserve(schedule.rows * row_bytes));
      corner.column += row_elements(product.problem.epilogue.residual.type);
    }
  }
}

/// x Φ(x), within 7e-7. The polynomial is a minimax fit of log2 Φ(-t).
float quick_gelu(float x) {
  constexpr std::array terms{-4.9680413e-4F, 7.257667e-3F, -0.0522839F,
                             -0.45946765F,   -1.1510402F,  -1.0F};
  const float t = sycl::fmin(sycl::fabs(x), 6.0F);
  float power = terms[0];
#pragma unroll
  for (std::size_t index = 1; index < terms.size(); ++index)
    power = sycl::fma(power, t, terms[index]);
  return sycl::fma(-t, nvidia::power_of_two(power), greater(x, 0.0F));
}

/// A multiplying warp, with its rows of one tile at a time.
template <int Bands, int Columns>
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
      const Bias bias = fetch_bias(share_.locate(schedule_, tile));
      visit_float(product_.problem.a.type, [&]<class T>(T) { multiply<T>(tile); });
      scale_and_add(bias);
      if (share_.residual_steps > 0)
        visit_float(product_.problem.epilogue.residual.type,
                    [&]<class Stored>(Stored) { add_residual<Stored>(); });
      if (schedule_.splits > 1 && !join_splits()) break;
      is_gated() ? apply_gate() : activate();
      visit_float(product_.problem.c.type,
                  [&]<class Stored>(Stored) { store<Stored>(share_.locate(schedule_, tile)); });
    }
    hopper::await_stores();
  }

 private:
  using Bias = std::array<float, Columns / warp_size>;
  static constexpr int fragments = Columns / 8;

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

  static void release(Barrier stage) {
    if (hopper::is_elected()) stage.arrive();
  }

  /// Only starts the loads, which the products hide.
  [[nodiscard]] Bias fetch_bias(const Corner& corner) const {
    const ProductProblem& p = product_.problem;
    Bias bias{};
    if (p.epilogue.bias == nullptr || share_.split != 0) return bias;
    const int first = corner.column + static_cast<int>(nvidia::fresh_lane());
#pragma unroll
    for (int index = 0; index < Columns / warp_size; ++index) {
      const int column = sycl::min(first + index * warp_size, p.n - 1);
      bias[index] = p.epilogue.bias[corner.batch * p.bias_batch_stride + column];
    }
    return bias;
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

  template <class T>
  void multiply(int tile) {
    transform([](float) { return 0.0F; });

    if (schedule_.in_turns && tile != share_.first_tile) await_turn();
    Barrier previous{};
#pragma nounroll
    for (int step = 0; step < share_.steps; ++step, ring_.advance()) {
      ring_.await();
      hopper::start_step<T>(sums_, ring_.a(warpgroup_row()), ring_.b(step));
      hopper::await_products<1>();
      if (step > 0) release(previous);
      previous = ring_.free();
    }
    if (schedule_.in_turns && tile + schedule_.clusters < schedule_.tiles) pass_turn();
    hopper::finish_steps(sums_);
    release(previous);
  }

  /// The bias passes through a slab to reach the lanes that have its columns.
  void scale_and_add(const Bias& bias) {
    const Epilogue& epilogue = product_.problem.epilogue;
    hopper::await_stores();
    hopper::sync_warp();
    if (epilogue.bias == nullptr && epilogue.scale == 1) return;
    const unsigned lane = nvidia::fresh_lane();
#pragma unroll
    for (int index = 0; index < Columns / warp_size; ++index)
      hopper::local<float>(slab(0) + lane * 4)[index * warp_size] = bias[index];
    hopper::sync_warp();
#pragma unroll
    for (int column = 0; column < fragments; ++column) {
      const Floats<2> pair = hopper::local<Floats<2>>(slab(0) + lane % 4 * 8)[column * 4];
#pragma unroll
      for (int index = 0; index < 4 * Bands; ++index) {
        float& sum = sums_[index / 4][column][index % 4];
        hopper::pin(sum = sycl::fma(sum, epilogue.scale, pair[index % 2]));
      }
    }
    hopper::sync_warp();
  }

  template <class Stored>
  void add_residual() {
    using Slab = hopper::Slab<Stored>;
#pragma unroll
    for (int first = 0; first < fragments; first += Slab::fragments, ring_.advance()) {
      ring_.await();
#pragma unroll
      for (int band = 0; band < Bands; ++band)
        Slab(ring_.a(slab_row(band))).add_to(&sums_[band][first]);
      // The copy engine must not refill the stage before these reads are done.
      hopper::publish_writes();
      hopper::sync_warp();
      release(ring_.free());
    }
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
    return Columns % HopperSchedule::gated_columns == 0 && schedule_.gate != Activation::Kind::none;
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
      case Kind::gelu: return transform([](float x) { return quick_gelu(x); });
      case Kind::gelu_tanh: return transform(Activation{Kind::gelu_tanh});
      case Kind::silu: return transform(Activation{Kind::silu});
    }
  }

  template <class Stored>
  void store(const Corner& tile) const {
    using Slab = hopper::Slab<Stored>;
    const ProductProblem& p = product_.problem;
    int used = 0;
#pragma unroll
    for (int first = 0; first < Bands * fragments; first += Slab::fragments) {
      if (is_gated() && first % fragments >= fragments / 2) continue;
      if (used == schedule_.slabs) {
        used = 0;
        hopper::await_stores();
        hopper::sync_warp();
      }
      const Slab buffer(slab(used));
      buffer.write(&sums_[first / fragments][first % fragments]);
      hopper::publish_writes();
      hopper::sync_warp();
      const Corner at{(is_gated() ? tile.column / 2 : tile.column) + first % fragments * 8,
                      tile.row + slab_row(first / fragments), tile.batch};
      if (!schedule_.stores_boxes) {
        buffer.copy_to(
            p.c.as<Stored>() + (at.batch * p.c_batch_stride + at.row * p.c_row_stride + at.column),
            p.c_row_stride, sycl::min(slab_rows, p.m - at.row), p.n - at.column);
      } else if (hopper::is_elected()) {
        hopper::store_box(slab(used), product_.c, at);
      }
      ++used;
    }
  }

  const HopperProduct& product_;
  const HopperSchedule& schedule_;
  const Share& share_;
  std::uint32_t memory_;
  Ring ring_;
  int warp_;
  std::array<hopper::Band<Columns>, Bands> sums_;
};

}  // namespace

template <int Bands, int Columns>
void run(const HopperGemm<Bands, Columns>& gemm, const WorkItem& item) {
  const HopperSchedule& schedule = gemm.schedule;
  const Share share(schedule, item.group());
  const int warp = nvidia::uniform(item.thread() / warp_size);
  const std::uint32_t memory =
      nvidia::uniform(static_cast<int>(nvidia::shared_address(item.local_memory)));
  Ring ring(schedule, memory);
  if (warp == schedule.warps() && hopper::is_elected()) {
    hopper::prefetch_map(gemm.a);
    hopper::prefetch_map(gemm.b);
    if (schedule.stores_boxes) hopper::prefetch_map(gemm.c);
    if (share.residual_steps > 0) hopper::prefetch_map(gemm.residual);
    ring.initialize();
  }
  item.barrier();
  if (warp < schedule.warps()) prefetch_weights(gemm.problem, item, schedule.warps() * warp_size);
  WorkItem::await_inputs();

  if (warp < schedule.warps()) {
    Warp<Bands, Columns>(gemm, share, memory, warp).run();
  } else if (hopper::is_elected()) {
    load_tiles(gemm, share, ring);
  }
}

namespace {
[[maybe_unused]] const bool has_gemm_kernels = register_kernels(hopper_gemms{});
}

}  // namespace syclone::gpu
