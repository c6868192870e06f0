// Chooses and launches `gpu::FewRows`, for projections and for plain products.
#include "backends/nvidia/lowerings/few_rows.hpp"

#include <bit>
#include <utility>

#include "backends/gpu/lowerings/products/projection.hpp"
#include "backends/nvidia/kernel_set.hpp"
#include "backends/nvidia/tokens/kernels.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::nvidia {
namespace {

using gpu::FewRowsProblem;
using gpu::FewRowsSchedule;

constexpr int max_rows = FewRowsSchedule::max_rows;
/// Each sixteen rows unpack the weights again. Up to here that beats unpacking them into memory.
constexpr int max_quantized_rows = 96;
/// Of x and a norm's scale in local memory. Two work-groups then share a multiprocessor.
std::int64_t staged_bytes(const Target& target) {
  return std::min<std::int64_t>(target.local_bytes - (16 << 10), 96 << 10);
}

/// With a second group of rows, x leaves the L1 cache too little room to stream floats at full
/// speed. That outweighs the launch that a fused norm saves once there are many.
bool is_slow_to_stream(int rows, std::int64_t weights) { return rows > 8 && weights > 20'000'000; }

/// Shares each tile among more warps for as long as all work-groups still run at once.
FewRowsSchedule schedule_few_rows(int m, std::int64_t weight_rows, int k, const Target& target) {
  constexpr int step = FewRowsSchedule::step_depth;
  const int steps = ceil_div(k, step);
  const auto fitting =
      static_cast<unsigned>(staged_bytes(target) / (2 * std::min(m, max_rows)) / step);
  // Once k is split at all, smaller parts read x less often.
  const auto most_steps =
      static_cast<int>(std::cmp_less_equal(steps, fitting) ? fitting : std::bit_floor(fitting));
  FewRowsSchedule schedule{.row_groups = Divisor(ceil_div(m, max_rows))};
  for (int& shift = schedule.sharing_shift;; ++shift) {
    const int parts = ceil_div(steps, most_steps >> shift << shift);
    schedule.parts = Divisor(parts);
    schedule.warp_depth = ceil_div(steps, parts << shift) * step;
    schedule.column_groups = to_int32(ceil_div<std::int64_t>(weight_rows, 16 * schedule.tiles()));
    if (schedule.tiles() == 1 || schedule.warp_depth == step ||
        schedule.groups() > target.compute_units)
      return schedule;
  }
}

bool has_counters_for(const FewRowsSchedule& schedule) {
  return schedule.parts.value() == 1 ||
         schedule.groups() / schedule.parts.value() <= Binder::arrival_counter_count;
}

using BoundFewRows = std::function<FewRowsProblem(Binder&)>;

template <class T, int Bits>
void launch_few_rows_as(Emitter& emit, int m, const Work& work, const BoundFewRows& bound) {
  if (m <= 8)
    return emit.launch([bound](Binder& bind) { return gpu::FewRows<T, Bits, 1>{bound(bind)}; },
                       work);
  emit.launch([bound](Binder& bind) { return gpu::FewRows<T, Bits, 2>{bound(bind)}; }, work);
}

void launch_few_rows(Emitter& emit, DType type, int bits, int m, const FewRowsSchedule& schedule,
                     const Work& work, const BoundFewRows& bound) {
  const auto launch =
      type == DType::bfloat16
          ? (bits == 4 ? launch_few_rows_as<BFloat16, 4> : launch_few_rows_as<BFloat16, 16>)
      : bits == 2 ? launch_few_rows_as<Float16, 2>
      : bits == 4 ? launch_few_rows_as<Float16, 4>
      : bits == 8 ? launch_few_rows_as<Float16, 8>
                  : launch_few_rows_as<Float16, 16>;
  std::optional<View> partial;
  if (schedule.parts.value() > 1)
    partial = emit.allocate(DType::float32, {schedule.groups(), max_rows, 16 * schedule.tiles()});
  launch(emit, m, work, [=](Binder& bind) {
    FewRowsProblem problem = bound(bind);
    problem.schedule = schedule;
    if (partial) {
      problem.partial_sums = bind.write(*partial).as<float>();
      problem.arrivals = bind.arrival_counters();
    }
    return problem;
  });
}

class StreamedOnTensorCores final : public gpu::GemmMethod {
 public:
  StreamedOnTensorCores(const gpu::ProductTraits& traits, const FewRowsSchedule& schedule)
      : traits_(traits), schedule_(schedule) {}

  [[nodiscard]] std::string name() const override { return "streamed to tensor cores"; }

  void launch(Emitter& emit, const ops::PendingProduct& product) const override {
    const ProductProblem& outline = product.outline;
    launch_few_rows(emit, product.b.dtype, 16, outline.m, schedule_, ops::work_of(outline),
                    [product, traits = traits_](Binder& bind) {
                      const ProductProblem p = product(bind);
                      return FewRowsProblem{
                          .projection = {.x = p.a,
                                         .floats = p.b,
                                         .bias = p.epilogue.bias,
                                         .residual = p.epilogue.residual,
                                         .output = p.c,
                                         .gate = traits.gate,
                                         .m = p.m,
                                         .n = traits.gate == Activation::Kind::none ? p.n : p.n / 2,
                                         .k = p.depth},
                          .x_stride = p.a_row_stride,
                          .weight_stride = p.b_row_stride * 2,
                          .output_stride = p.c_row_stride,
                          .scale = p.epilogue.scale,
                          .activation = p.epilogue.activation,
                          .has_fixed_weights = traits.has_fixed_weights};
                    });
  }

 private:
  gpu::ProductTraits traits_;
  FewRowsSchedule schedule_;
};

std::optional<gpu::VendorGemms> list_few_rows(const ops::PendingProduct& product,
                                              const gpu::ProductTraits& traits,
                                              const Target& target) {
  gpu::VendorGemms gemms;
  add_few_rows(gemms, product, traits, target);
  return gemms;
}

bool supports_projection(const ops::Projection& op, const Fit& fit) {
  return gpu::projection_fits(op, fit) && (is_half(op.dtype) || is_half(fit.factor_type)) &&
         !op.has_choices;
}

bool suits_few_rows(const ops::Projection& op, DType type, int rows, std::int64_t weight_rows) {
  if (!op.format) return rows <= max_rows && !is_slow_to_stream(rows, weight_rows * op.depth);
  return rows <= max_quantized_rows && op.format->block % 32 == 0 &&
         (type == DType::float16 || op.format->bits == 4);
}

View lower_projection(const ops::Projection& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const DType type = lowering.factor_type();
  gpu::PendingProjection pending(op, lowering);
  const gpu::ProjectionProblem& p = pending.outline;
  const std::int64_t weight_rows = lowering.operands()[1].shape[0].value();
  const FewRowsSchedule schedule = schedule_few_rows(p.m, weight_rows, p.k, emit.target());
  if (!suits_few_rows(op, type, p.m, weight_rows) || !has_counters_for(schedule)) {
    gpu::launch_projection(lowering, pending);
    return pending.result;
  }

  FewRowsProblem outline{.projection = p,
                         .x_stride = p.k,
                         .weight_stride = p.k * 2,
                         .output_stride = p.n,
                         .epsilon = op.epsilon,
                         .has_fixed_weights = pending.has_fixed_weights};
  if (pending.quantized) {
    pending.convert_scales(lowering, type);
    outline.weight_stride = to_int32(pending.quantized->codes.shape()[1]);
  }
  // The norm's scale goes into local memory too.
  const bool fuses_norm = op.has_norm && p.m <= max_rows && schedule.parts.value() == 1 &&
                          p.m * schedule.x_stride() * 2 + p.k * 4 <= staged_bytes(emit.target());
  if ((op.has_norm && !fuses_norm) ||
      (pending.x.dtype != type && pending.x.dtype != DType::float32))
    pending.normalize(emit, type);
  launch_few_rows(emit, type, op.format ? op.format->bits : 16, p.m, schedule, pending.work(),
                  [=](Binder& bind) {
                    FewRowsProblem problem = outline;
                    problem.projection = pending(bind);
                    problem.norm_scale = ops::read_if(bind, pending.extras.norm_scale).as<float>();
                    return problem;
                  });
  return pending.result;
}

[[maybe_unused]] const bool has_few_rows =
    gpu::vendor_gemms.add(kernels, list_few_rows) &&
    add_lowering(kernels, lower_projection, supports_projection);

}  // namespace

void add_few_rows(gpu::VendorGemms& gemms, const ops::PendingProduct& product,
                  const gpu::ProductTraits& traits, const Target& target) {
  const ProductProblem& p = product.outline;
  // Work-groups share k only as far as they must, so a long sum for few columns would leave the
  // device idle.
  constexpr int min_columns = 256;
  if (p.windowed || p.batches != 1 || p.m > max_rows || p.n < min_columns || p.depth > 16 * p.n ||
      !is_half(product.b.dtype))
    return;
  const FewRowsSchedule schedule = schedule_few_rows(p.m, p.n, p.depth, target);
  if (!has_counters_for(schedule)) return;
  auto method = std::make_shared<StreamedOnTensorCores>(traits, schedule);
  if (gemms.is_preferred && is_slow_to_stream(p.m, std::int64_t{p.n} * p.depth))
    return gemms.methods.push_back(std::move(method));
  gemms.methods.insert(gemms.methods.begin(), std::move(method));
  gemms.is_preferred = gemms.streams = true;
}

}  // namespace syclone::nvidia
