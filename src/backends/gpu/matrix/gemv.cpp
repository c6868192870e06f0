// Products of very few rows, which run at the speed of reading the weights.
#include <array>
#include <cstdint>

#include "backends/gpu/generation.hpp"
#include "backends/gpu/kernels/team.hpp"
#include "backends/gpu/matrix/words.hpp"

namespace syclone::gpu {
namespace {

/// Loads a run of a row of the weights, and multiplies by it.
template <class T>
struct WeightRun {
  void load(const GemvProblem& p, int start, int row, int column) {
    words = *reinterpret_cast<const Words*>(p.product.b.as<T>() + start +
                                            row * p.product.b_row_stride + column);
  }

  template <int Width>
  [[nodiscard]] float add_product(const Floats<Width>& x, float sum) const {
    const Floats<Width> weights = convert_run<float>(sycl::bit_cast<Run<T, Width>>(words));
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) sum = sycl::fma(x[lane], weights[lane], sum);
    return sum;
  }

  Words words;
};

template <class Scale>
struct WeightRun<Nibbles<Scale>> {
  void load(const GemvProblem& p, int /*start*/, int row, int column) {
    nibbles = NibbleRun<Scale>(p.quantized, row, column);
  }

  template <int Width>
  [[nodiscard]] float add_product(const Floats<Width>& x, float sum) const {
    // What is done to x alone is done once for all rows.
    float total = 0;
#pragma unroll
    for (const float value : x) total += value;
    float part = -total * nibbles.zero();
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      part = sycl::fma(x[lane] * NibbleRun<Scale>::shift_back(lane), nibbles.in_place(lane), part);
    return sycl::fma(part, nibbles.scale(), sum);
  }

  NibbleRun<Scale> nibbles;
};

template <class Weights>
class WeightStream {
  using Kernel = Gemv<Weights>;

 public:
  WeightStream(const Kernel& kernel, const WorkItem& item)
      : kernel_(kernel), p_(kernel.problem.product), item_(item) {
    std::uint32_t group = item.group();
    row_ = kernel.row_count.peel(group);
    column_ = kernel.column_groups.peel(group) * kernel.columns();
    batch_ = static_cast<int>(group);
  }

  void run() {
    const int step = in_flight * item_.group_size() * Kernel::run;
    int k = item_.thread() * Kernel::run;
    if (!kernel_.problem.has_fixed_weights) WorkItem::await_inputs();
    fetch(k);
    WorkItem::await_inputs();
#pragma nounroll
    for (;;) {
      multiply(k);
      k += step;
      if (k >= p_.depth) break;
      fetch(k);
    }
    finish();
  }

 private:
  static constexpr int rows = Kernel::rows;
#ifdef __SPIR__
  static constexpr int in_flight = 1;  // Intel's GPUs may leave a work-item only 64 registers.
#else
  static constexpr int in_flight = Kernel::in_flight;
#endif

  [[nodiscard]] bool is_gated() const { return kernel_.problem.gate != Activation::Kind::none; }

  /// With a gate, two slots in a row are one column's. The last column stands in for those past it.
  [[nodiscard]] int weight_row(int slot) const {
    constexpr int group = ProjectionProblem::gate_group;
    const int column = sycl::min(column_ + (is_gated() ? slot / 2 : slot), p_.n - 1);
    return is_gated() ? column + (column / group + slot % 2) * group : column;
  }

  [[nodiscard]] int position(int k, int turn) const {
    return k + turn * item_.group_size() * Kernel::run;
  }

  void fetch(int k) {
    const int start = p_.b_batch(batch_);
#pragma unroll
    for (int turn = 0; turn < in_flight; ++turn) {
#pragma unroll
      for (int slot = 0; slot < rows; ++slot) {
        weights_[turn][slot].load(kernel_.problem, start, weight_row(slot),
                                  sycl::min(position(k, turn), p_.depth - Kernel::run));
      }
    }
  }

  void multiply(int k) {
    const int start = p_.a_batch(batch_) + row_ * p_.a_row_stride;
#pragma unroll
    for (int turn = 0; turn < in_flight; ++turn) {
      const int at = position(k, turn);
      if (at >= p_.depth) break;
      Floats<Kernel::run> x = load_run<Kernel::run>(p_.a, start + at);
      if (kernel_.problem.norm_scale != nullptr) {
        const auto scale = load_run<Kernel::run>(kernel_.problem.norm_scale + at);
#pragma unroll
        for (int lane = 0; lane < Kernel::run; ++lane) {
          sums_[rows] = sycl::fma(x[lane], x[lane], sums_[rows]);
          x[lane] *= scale[lane];
        }
      }
#pragma unroll
      for (int slot = 0; slot < rows; ++slot)
        sums_[slot] = weights_[turn][slot].add_product(x, sums_[slot]);
    }
  }

  void finish() const {
    auto* const parts = item_.local<float>();
    const Team sub_group(item_, 0);
#pragma unroll
    for (int slot = 0; slot <= rows; ++slot) {
      const float part = sub_group.fold(Fn::add, sums_[slot]);
      if (item_.lane() == 0) parts[item_.sub_group() * (rows + 1) + slot] = part;
    }
    item_.barrier();
    const int own = item_.thread();
    if (own >= sycl::min(kernel_.columns(), p_.n - column_)) return;
    const auto total = [&](int slot) {
      float sum = 0;
      for (int part = 0; part * item_.sub_group_size() < item_.group_size(); ++part)
        sum += parts[part * (rows + 1) + slot];
      return sum;
    };
    const Epilogue& epilogue = p_.epilogue;
    float scale = epilogue.scale;
    if (kernel_.problem.norm_scale != nullptr)
      scale *= sycl::rsqrt(total(rows) / static_cast<float>(p_.depth) + kernel_.problem.epsilon);
    const auto biased = [&](int slot) {
      const int column = batch_ * p_.bias_batch_stride + weight_row(slot);
      return total(slot) * scale + (epilogue.bias != nullptr ? epilogue.bias[column] : 0);
    };
    const int position = batch_ * p_.c_batch_stride + row_ * p_.c_row_stride + column_ + own;
    const float residual = epilogue.residual ? load_run<1>(epilogue.residual, position)[0] : 0;
    const float result =
        is_gated()
            ? Activation{kernel_.problem.gate}(biased(2 * own)) * biased(2 * own + 1) + residual
            : epilogue.activation(biased(own) + residual);
    store_run(p_.c, position, Floats<1>{{result}});
  }

  const Kernel& kernel_;
  const ProductProblem& p_;
  const WorkItem& item_;
  int row_;
  int column_;
  int batch_;
  std::array<std::array<WeightRun<Weights>, rows>, in_flight> weights_;
  std::array<float, rows + 1> sums_{};  ///< The last is of the squares, for a norm.
};

}  // namespace

template <class Weights>
void run(const Gemv<Weights>& kernel, const WorkItem& item) {
  WeightStream<Weights>(kernel, item).run();
}

namespace {
[[maybe_unused]] const bool has_gemv_kernels =
    register_kernels(KernelList<Gemv<float>, Gemv<Float16>, Gemv<BFloat16>, Gemv<Nibbles<float>>,
                                Gemv<Nibbles<Float16>>, Gemv<Nibbles<BFloat16>>>{});
}

}  // namespace syclone::gpu
