// Attention on Hopper, after FlashAttention-3 (Shah and others, 2024). One work-item has the copy
// engine bring in queries, keys and values. Each other warpgroup has 64 queries. It takes the
// softmax of one block of keys while the tensor cores add the values of the block before, and the
// warpgroups take turns to start their products, so that one's softmax hides behind another's
// products.
#include "backends/nvidia/sm90/attention.hpp"

#include <limits>

#include "backends/gpu/kernels/entry.hpp"
#include "backends/nvidia/sm90/tma.hpp"
#include "backends/nvidia/sm90/wgmma.hpp"
#include "backends/nvidia/tokens/halves.hpp"

namespace syclone::gpu {
namespace {

using hopper::Barrier;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float log2e = std::numbers::log2e_v<float>;

/// Weights may pass 1 by this power of two before the sums are rescaled, which they then rarely
/// are.
constexpr float tolerated_rise = 8;

bool any_lane(bool holds) {
  int result = 0;
  asm volatile(
      "{.reg .pred p; setp.ne.s32 p, %1, 0; vote.sync.any.pred p, p, 0xffffffff; selp.s32 %0, 1, "
      "0, p;}"
      : "=r"(result)
      : "r"(int{holds}));
  return result != 0;
}

/// What the loading work-item tells the others. There is no more work if it has no blocks.
struct alignas(vector_bytes) Tile {
  int batch;
  int first_query;
  int first_key;
  int blocks;
  Alignment alignment;
};

enum Operand : std::uint8_t { queries, keys, values };

/// The local memory of a work-group. Queries have one stage, and keys and values two each. A stage
/// is "full" once it has arrived, and "free" once it has been read.
template <class Kernel>
struct Stages {
  /// `turn` counts the uses of an operand's stages.
  [[nodiscard]] static std::uint32_t stage(Operand operand, std::uint32_t turn) {
    return operand == queries ? 0 : turn % Kernel::stages;
  }
  [[nodiscard]] static std::uint32_t lap(Operand operand, std::uint32_t turn) {
    return (operand == queries ? turn : turn / Kernel::stages) & 1;
  }

  [[nodiscard]] std::uint32_t address(Operand operand, std::uint32_t turn) const {
    return operand == queries
               ? memory
               : memory + Kernel::q_bytes +
                     ((operand - 1) * Kernel::stages + stage(operand, turn)) * Kernel::block_bytes;
  }

  [[nodiscard]] Barrier full(Operand operand, std::uint32_t turn) const {
    return {memory + Kernel::barriers_offset +
            (operand * Kernel::stages + stage(operand, turn)) * 16};
  }

  [[nodiscard]] Barrier free(Operand operand, std::uint32_t turn) const {
    return {full(operand, turn).address + 8};
  }
  [[nodiscard]] Tile& tile() const {
    return *hopper::local<Tile>(memory + Kernel::barriers_offset + 3 * Kernel::stages * 16);
  }

  void initialize() const {
    for (const Operand operand : {queries, keys, values}) {
      for (int turn = 0; turn < (operand == queries ? 1 : Kernel::stages); ++turn) {
        full(operand, turn).initialize(1);
        free(operand, turn).initialize(4 * Kernel::warpgroups);
      }
    }
    Barrier::publish_initialized();
  }

  void await(Operand operand, std::uint32_t turn) const {
    full(operand, turn).wait(lap(operand, turn));
  }
  void await_free(Operand operand, std::uint32_t turn) const {
    free(operand, turn).wait(lap(operand, turn) ^ 1);
  }

  void release(Operand operand, std::uint32_t turn) const {
    if (hopper::is_elected()) free(operand, turn).arrive();
  }

  std::uint32_t memory;
};

template <class Kernel>
Tile locate(const Kernel& kernel, std::uint32_t index) {
  const AttentionProblem& p = kernel.problem;
  std::uint32_t within = kernel.section_tiles.peel(index);
  const int first_batch = static_cast<int>(index) * kernel.section_batches.value();
  const Divisor batches = first_batch + kernel.section_batches.value() > p.batches
                              ? kernel.last_section_batches
                              : kernel.section_batches;
  const int batch = first_batch + batches.peel(within);
  const int first_query =
      (kernel.query_tiles - 1 - static_cast<int>(within)) * Kernel::tile_queries;
  const Alignment alignment = p.align(batch);
  const KeyRange seen = alignment.seen_by(
      p.scoring, first_query, sycl::min(first_query + Kernel::tile_queries, p.queries) - 1);
  // A tile that sees nothing still goes through a block, and hides all of it.
  const int first_key = seen.first < seen.end ? seen.first : 0;
  return {batch, first_query, first_key,
          sycl::max(ceil_div(seen.end - first_key, Kernel::block_keys), 1), alignment};
}

template <class T, int Depth>
void load_tiles(const HopperAttention<T, Depth>& kernel,
                const Stages<HopperAttention<T, Depth>>& stages, std::uint32_t index) {
  using Kernel = HopperAttention<T, Depth>;

  std::uint32_t tile_turn = 0;
#pragma nounroll
  for (std::uint32_t turn = 0; index < static_cast<std::uint32_t>(kernel.tiles); ++tile_turn) {
    const Tile tile = locate(kernel, index);
    const auto load = [&](Operand operand, std::uint32_t own_turn, int row) {
      const int rows = operand == queries ? Kernel::tile_queries : Kernel::block_keys;
      const auto [inner, outer] = kernel.stacks[operand].locate(tile.batch);
      stages.await_free(operand, own_turn);
      if (operand == queries) stages.tile() = tile;
      const Barrier full = stages.full(operand, own_turn);
      full.arrive_and_expect(rows * Depth * 2);
#pragma unroll
      for (int panel = 0; panel < Depth / 64; ++panel)
        hopper::load_box(stages.address(operand, own_turn) + panel * rows * row_bytes,
                         kernel.maps[operand], {panel * 64, row, inner}, outer, full);
    };
    load(keys, turn, tile.first_key);
    load(queries, tile_turn, tile.first_query);
#pragma nounroll
    for (int block = 0; block < tile.blocks; ++block, ++turn) {
      const int key = tile.first_key + block * Kernel::block_keys;
      if (block + 1 < tile.blocks) load(keys, turn + 1, key + Kernel::block_keys);
      load(values, turn, key);
    }
    // There is one such call for each tile, so the counter comes round to zero.
    asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(index)
                 : "l"(kernel.counter), "r"(kernel.tiles - 1)
                 : "memory");
    index += kernel.groups;
  }
  stages.await_free(queries, tile_turn);
  stages.tile().blocks = 0;
  stages.full(queries, tile_turn).arrive();
}

/// A warpgroup, with its queries of one tile at a time. A lane has two rows.
template <class T, int Depth>
class Warpgroup {
  using Kernel = HopperAttention<T, Depth>;
  static constexpr int block_keys = Kernel::block_keys;
  using Scores = hopper::Band<block_keys>;

 public:
  Warpgroup(const Kernel& kernel, const Stages<Kernel>& stages, int number)
      : p_(kernel.problem),
        stages_(stages),
        number_(number),
        slope_(log2e * (p_.scoring.softcap != 0 ? p_.scoring.softcap : p_.scoring.scale)) {}

  void run() {
    if (number_ == Kernel::warpgroups - 1) pass_turn();
#pragma nounroll
    for (std::uint32_t tile_turn = 0;; ++tile_turn) {
      stages_.await(queries, tile_turn);
      const Tile tile = stages_.tile();
      if (tile.blocks == 0) return;
      attend(tile, tile_turn);
    }
  }

 private:
  void await_turn() const { asm volatile("bar.sync %0, 256;" ::"r"(1 + number_) : "memory"); }
  void pass_turn() const {
    asm volatile("bar.arrive %0, 256;" ::"r"(number_ + 1 == Kernel::warpgroups ? 1 : number_ + 2)
                 : "memory");
  }

  [[nodiscard]] int own_query(const Tile& tile) const {
    const unsigned thread = nvidia::fresh_thread() % 128;
    return tile.first_query + number_ * 64 + static_cast<int>(thread / 32 * 16 + thread % 32 / 4);
  }

  void attend(const Tile& tile, std::uint32_t tile_turn) {
    const int first_query = tile.first_query + number_ * 64;
    // Given the other way round, these are the keys that all of its queries see.
    const KeyRange common = tile.alignment.seen_by(p_.scoring, first_query + 63, first_query);
    const float sink = p_.sink(tile.batch);
    tops_ = {sink * log2e / slope_, sink * log2e / slope_};
    totals_[0] = totals_[1] = nvidia::fresh_lane() % 4 == 0 && sink != -infinity ? 1 : 0;

    Scores scores;
    int key = tile.first_key;
    const int last_key = key + (nvidia::uniform(tile.blocks) - 1) * block_keys;
    start_scores(scores);
    pass_turn();
#pragma unroll
    for (nvidia::Fragment& sums : sums_) sums = {};
    hopper::await_products<0>();
    weigh(scores, tile, common, key);
    narrow(scores);
    stages_.await(values, turn_);
#pragma nounroll
    for (; key < last_key; key += block_keys) {
      const std::uint32_t earlier = turn_++;
      start_scores(scores);
      start_values(earlier);
      pass_turn();
      hopper::await_products<1>();
      const std::array<float, 2> decays = weigh(scores, tile, common, key + block_keys);
      // The loop in this wait also keeps the assembler from moving the next one ahead of the
      // softmax.
      stages_.await(values, turn_);
      finish_values(earlier);
      narrow(scores);
      if (any_lane(decays[0] != 1 || decays[1] != 1)) rescale(decays);
    }
    stages_.release(queries, tile_turn);
    if (key + block_keys > tile.alignment.keys && tile.alignment.keys < p_.keys)
      clear_values(tile.alignment.keys - key);
    start_values(turn_);
    finish_values(turn_++);
    store(tile);
  }

  void start_scores(Scores& scores) const {
    const std::uint32_t q = stages_.address(queries, 0) + number_ * 64 * row_bytes;
    const std::uint32_t k = stages_.address(keys, turn_);
    stages_.await(keys, turn_);
    await_turn();
    hopper::begin_products();
    hopper::wgmma_anew<T>(scores, hopper::describe(q, 0), hopper::describe(k, 0));
#pragma unroll
    for (int step = 1; step < Depth / 16; ++step) {
      hopper::wgmma<T>(
          scores, hopper::describe(q, step / 4 * Kernel::tile_queries * row_chunks + step % 4 * 2),
          hopper::describe(k, step / 4 * block_keys * row_chunks + step % 4 * 2));
    }
    hopper::end_products();
  }

  void start_values(std::uint32_t turn) {
    const std::uint32_t v = stages_.address(values, turn);
    hopper::pin(sums_);
    hopper::begin_products();
#pragma unroll
    for (int step = 0; step < block_keys / 16; ++step)
      hopper::wgmma<T>(sums_, weights_[step],
                       hopper::describe_panels(v, step * 16 * row_chunks, block_keys * row_chunks));
    hopper::end_products();
  }

  void finish_values(std::uint32_t turn) {
    hopper::await_products<0>();
    hopper::pin(sums_);
    stages_.release(values, turn);
  }

  /// What a cache holds past its length may be anything, and zero times NaN is not zero.
  void clear_values(int first_row) const {
    Chunk* const v = hopper::local<Chunk>(stages_.address(values, turn_));
#pragma nounroll
    for (int index = static_cast<int>(nvidia::fresh_thread() % 128);
         index < Kernel::block_bytes / vector_bytes; index += 128) {
      if (index / row_chunks % block_keys >= first_row) v[index] = {};
    }
    hopper::publish_writes();
    asm volatile("bar.sync %0, 128;" ::"r"(4 + number_) : "memory");
  }

  /// Calls `body(value, half, column)`. `half` tells the lane's rows apart, and `column` lacks its
  /// own offset.
  template <std::size_t Count, class Body>
  static void for_each(std::array<nvidia::Fragment, Count>& band, const Body& body) {
#pragma unroll
    for (int index = 0; index < 4 * int{Count}; ++index)
      body(band[index / 4][index % 4], index / 2 % 2, index / 4 * 8 + index % 2);
  }

  /// Turns the scores that have just been computed into powers. Gives the factors for earlier sums.
  std::array<float, 2> weigh(Scores& scores, const Tile& tile, const KeyRange& common, int key) {
    hopper::pin(scores);
    stages_.release(keys, turn_);
    if (p_.scoring.softcap != 0)
      for_each(scores, [slope = sycl::native::divide(p_.scoring.scale, p_.scoring.softcap)](
                           float& x, int, int) { x = nvidia::quick_tanh(x * slope); });
    if (key < common.first || key + block_keys > common.end) {
      const int query = own_query(tile);
      const int origin = key + static_cast<int>(nvidia::fresh_lane() % 4 * 2);
      std::array seen{tile.alignment.seen_by(p_.scoring, query, query),
                      tile.alignment.seen_by(p_.scoring, query + 8, query + 8)};
      const std::array ends{seen[0].end - origin, seen[1].end - origin};
      for_each(scores,
               [&](float& x, int half, int column) { x = column < ends[half] ? x : -infinity; });
      const std::array firsts{seen[0].first - origin, seen[1].first - origin};
      if (key < common.first)
        for_each(scores, [&](float& x, int half, int column) {
          x = column >= firsts[half] ? x : -infinity;
        });
    }

    std::array<float, 2> tops = tops_;
    for_each(scores, [&](float x, int half, int) { tops[half] = sycl::fmax(tops[half], x); });
    std::array<float, 2> shifts;
    std::array<float, 2> decays;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float& top = tops[half];
      top = sycl::fmax(top, nvidia::shuffle_xor(top, 1));
      top = sycl::fmax(top, nvidia::shuffle_xor(top, 2));
      if ((top - tops_[half]) * slope_ <= tolerated_rise) top = tops_[half];
      // While all scores are minus infinity, their weights are zero and later keys may count.
      const float base = top == -infinity ? 0 : top;
      shifts[half] = -base * slope_;
      decays[half] = top == tops_[half] ? 1 : nvidia::power_of_two((tops_[half] - base) * slope_);
      totals_[half] *= decays[half];
    }
    tops_ = tops;
    for_each(scores, [&](float& x, int half, int) {
      totals_[half] += x = nvidia::power_of_two(sycl::fma(x, slope_, shifts[half]));
    });
    hopper::pin(scores);
    return decays;
  }

  void narrow(Scores& scores) {
    hopper::pin(scores);
#pragma unroll
    for (int step = 0; step < block_keys / 16; ++step)
      weights_[step] = nvidia::narrow<T>(scores[2 * step], scores[2 * step + 1]);
  }

  void rescale(const std::array<float, 2>& factors) {
    for_each(sums_, [&](float& x, int half, int) { x *= factors[half]; });
  }

  /// Transposes four words among four lanes, each of which then has eight adjacent elements.
  static nvidia::Words exchange(nvidia::Words words, unsigned lane) {
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const int distance = index / 2 + 1;
      const int low = distance == 1 ? index * 2 : index % 2;
      const bool is_upper = (lane & distance) != 0;
      const auto got = sycl::bit_cast<std::uint32_t>(nvidia::shuffle_xor(
          sycl::bit_cast<float>(is_upper ? words[low] : words[low + distance]), distance));
      words[low] = is_upper ? got : words[low];
      words[low + distance] = is_upper ? words[low + distance] : got;
    }
    return words;
  }

  void store(const Tile& tile) {
    std::array<float, 2> factors;
    std::array<bool, 2> is_void;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = totals_[half] + nvidia::shuffle_xor(totals_[half], 1);
      total += nvidia::shuffle_xor(total, 2);
      is_void[half] = p_.scoring.gives_zeros(total);
      factors[half] = 1 / total;
    }
    rescale(factors);
    if (is_void[0] || is_void[1])
      for_each(sums_, [&](float& x, int half, int) { x = is_void[half] ? 0 : x; });

    const unsigned lane = nvidia::fresh_lane();
    const int query = own_query(tile);
    const int first = p_.output_at(tile.batch) + query * p_.output_row_stride;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool exists = query + 8 * half < p_.queries;
      const int row = first + 8 * half * p_.output_row_stride;
      if (p_.output.type == DType::float32) {
#pragma unroll
        for (int index = 0; index < Depth / 8; ++index) {
          if (exists && index * 8 < p_.value_depth)
            store_run(p_.output.as<float>() + row + lane % 4 * 2 + index * 8,
                      Floats<2>{{sums_[index][2 * half], sums_[index][2 * half + 1]}});
        }
        continue;
      }
#pragma unroll
      for (int index = 0; index < Depth / 8; index += 4) {
        nvidia::Words words;
#pragma unroll
        for (int word = 0; word < 4; ++word)
          words[word] = nvidia::pack_pair<T>(sums_[index + word][2 * half],
                                             sums_[index + word][2 * half + 1]);
        words = exchange(words, lane);
        if (const int column = (index + static_cast<int>(lane % 4)) * 8;
            exists && column < p_.value_depth)
          *reinterpret_cast<Bits*>(p_.output.as<T>() + row + column) = sycl::bit_cast<Bits>(words);
      }
    }
  }

  const AttentionProblem& p_;
  Stages<Kernel> stages_;
  int number_;
  float slope_;  ///< Turns a product, or its tanh under a cap, into a power of two.
  std::uint32_t turn_ = 0;
  std::array<float, 2> tops_;
  std::array<float, 2> totals_;
  std::array<nvidia::Matrices, block_keys / 16> weights_;
  hopper::Band<Depth> sums_;
};

}  // namespace

template <class T, int Depth>
void run(const HopperAttention<T, Depth>& kernel, const WorkItem& item) {
  using Kernel = HopperAttention<T, Depth>;
  const Stages<Kernel> stages{static_cast<std::uint32_t>(
      nvidia::uniform(static_cast<int>(nvidia::shared_address(item.local_memory))))};
  const int warpgroup = nvidia::uniform(item.thread() / 128);
  if (item.thread() == 0) {
    for (const TensorMap& map : kernel.maps) hopper::prefetch_map(map);
    stages.initialize();
  }
  item.barrier();
  WorkItem::await_inputs();
  // The loading warpgroup gives its registers to the others.
  if (warpgroup == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Kernel::warpgroups == 3 ? 32 : 40));
    if (nvidia::uniform(item.thread() / 32) == 0 && hopper::is_elected())
      load_tiles(kernel, stages, item.group());
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Kernel::warpgroups == 3 ? 160 : 232));
    Warpgroup<T, Depth>(kernel, stages, warpgroup - 1).run();
  }
}

namespace {
[[maybe_unused]] const bool has_attention_kernels =
    register_kernels(KernelList<HopperAttention<Float16, 64>, HopperAttention<Float16, 128>,
                                HopperAttention<Float16, 256>, HopperAttention<BFloat16, 64>,
                                HopperAttention<BFloat16, 128>, HopperAttention<BFloat16, 256>>{});
}

}  // namespace syclone::gpu
