#include "backends/gpu/lowerings/products/tiles.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/lowerings/units.hpp"

namespace syclone::gpu {
namespace {

GemmSchedule schedule_tiles(const ProductProblem& p, DType type, const TileKernel& kernel,
                            std::int64_t splits) {
  const auto steps = ceil_div<std::int32_t>(p.k(), kernel.step_bytes / size_of(type));
  const std::int32_t steps_per_split = ceil_div(steps, to_int32(splits));
  return {Divisor(ceil_div(p.n, kernel.columns)), Divisor(ceil_div(p.m, kernel.rows)),
          Divisor(ceil_div(steps, steps_per_split)), Divisor(p.depth), steps_per_split};
}

void launch_tiles(Emitter& emit, const ops::PendingProduct& product, const TileKernel& kernel,
                  std::int64_t most_splits, bool has_fixed_weights,
                  const std::optional<ops::PendingWeights>& weights = {}) {
  const ProductProblem& outline = product.outline;
  GemmSchedule schedule = schedule_tiles(outline, product.a.value().dtype, kernel, most_splits);
  schedule.has_fixed_weights = has_fixed_weights;
  const std::int32_t splits = schedule.splits.value();
  const std::int32_t size = outline.batches * outline.m * outline.n;
  std::optional<View> partial;
  if (splits > 1) partial = emit.allocate(DType::float32, {splits, size});
  emit.launch(
      [=, make = kernel.make](Binder& bind) {
        ProductProblem problem = product(bind);
        if (partial) {
          problem.c = bind.write(*partial);
          problem.epilogue = {};
        }
        return make(problem, schedule, weights ? (*weights)(bind) : QuantizedWeights{});
      },
      ops::work_of(outline));
  if (!partial) return;
  emit.launch([=](Binder& bind) {
    const ProductProblem whole = product(bind);
    return SumSplits{bind.read(*partial).as<float>(), whole.c, whole.epilogue,
                     Divisor(whole.c_row_stride),     size,    splits};
  });
}

class TiledGemm final : public GemmMethod {
 public:
  TiledGemm(const TileKernel& kernel, std::int64_t splits, bool has_fixed_weights)
      : kernel_(kernel), splits_(splits), has_fixed_weights_(has_fixed_weights) {}

  [[nodiscard]] std::string name() const override { return kernel_.name; }
  void launch(Emitter& emit, const ops::PendingProduct& product) const override {
    launch_tiles(emit, product, kernel_, splits_, has_fixed_weights_);
  }

 private:
  TileKernel kernel_;
  std::int64_t splits_;
  bool has_fixed_weights_;
};

template <class Unit, class T, class TileShape, matrix::Factors Kind>
Launch make_gemm(const ProductProblem& p, const GemmSchedule& schedule,
                 const QuantizedWeights& weights) {
  return Launch(matrix::Gemm<Unit, T, TileShape, Kind>{p, schedule, weights});
}

struct Candidate {
  TileKernel kernel;
  std::int64_t splits = 1;
  double microseconds = HUGE_VAL;
};

/// Finds the best number of splits by an estimate that was fitted on an H200. A step takes a trip
/// to memory, or else the time that local memory needs for the resident tiles.
Candidate estimate(const TileKernel& kernel, int resident, bool is_joint, const ProductProblem& p,
                   DType type, const Target& target) {
  constexpr double trip = 0.9;
  constexpr double second_launch = 3;
  constexpr double bytes_per_microsecond = 20e3;  // Of partial sums, for each multiprocessor.
  const int depth = kernel.step_bytes / size_of(type);
  const double area = kernel.rows * kernel.columns;
  const double work =
      depth * (3.2e-5 * (kernel.rows + kernel.columns) + (is_joint ? 5e-7 : 6e-6) * area);
  const double epilogue = 1e-4 * area;
  const std::int64_t tiles = count_tiles(p, kernel.rows, kernel.columns);
  const std::int64_t steps = ceil_div(p.k(), depth);
  const std::int64_t most =
      can_split(p) ? std::min(steps, std::int64_t{resident} * target.compute_units / tiles) : 1;
  Candidate best{kernel};
  for (std::int64_t splits = 1; splits == 1 || splits <= most; splits += 1 + splits / 4) {
    const auto load =
        static_cast<double>(ceil_div<std::int64_t>(tiles * splits, target.compute_units));
    const double step = std::hypot(trip * std::ceil(load / resident), load * work);
    double time = static_cast<double>(ceil_div(steps, splits)) * step + load * epilogue;
    if (splits > 1) time += second_launch + load * area * sizeof(float) / bytes_per_microsecond;
    if (time < best.microseconds) best = {kernel, splits, time};
  }
  return best;
}

template <class TileShape, class Unit, class T, matrix::Factors Kind>
Candidate candidate(const char* name, const ProductProblem& p, DType type, const Target& target) {
  const TileKernel kernel{name, TileShape::rows, TileShape::columns, TileShape::step_bytes,
                          make_gemm<Unit, T, TileShape, Kind>};
  if (matrix::Teams<Unit, TileShape>::local_bytes > target.local_bytes) return {kernel};
  Candidate found = estimate(kernel, TileShape::resident, Unit::is_joint, p, type, target);
  // A GPU with narrow sub-groups has too few registers for it.
  if (std::is_same_v<TileShape, matrix::LargeFmaTile> &&
      std::ranges::min(target.sub_group_sizes) < 32)
    found.microseconds *= 4;
  return found;
}

/// Those that the target can run, the likely fastest first.
template <class Unit, class T, matrix::Factors Kind, class... Tiles>
std::vector<Candidate> rank(matrix::List<Tiles...> /*tiles*/,
                            const std::array<const char*, sizeof...(Tiles)>& names,
                            const ProductProblem& p, DType type, const Target& target) {
  auto name = names.begin();
  std::vector<Candidate> all{candidate<Tiles, Unit, T, Kind>(*name++, p, type, target)...};
  std::erase_if(all, [](const Candidate& each) { return std::isinf(each.microseconds); });
  std::ranges::stable_sort(all, {}, &Candidate::microseconds);
  return all;
}

template <class Unit, class T, matrix::Factors Kind>
std::vector<Candidate> rank(const ProductProblem& p, DType type, const Target& target) {
  if constexpr (Unit::is_joint) {
    return rank<Unit, T, Kind>(
        matrix::JointTiles{},
        {"flat tiles", "short tiles", "small tiles", "tall tiles", "large tiles"}, p, type, target);
  } else {
    return rank<Unit, T, Kind>(matrix::FmaTiles{}, {"small FMA tiles", "large FMA tiles"}, p, type,
                               target);
  }
}

std::optional<GemmMethods> list_tiles(const ProductProblem& p, DType type, bool /*allows_tf32*/,
                                      const ProductTraits& traits, const Target& target) {
  GemmMethods methods;
  const auto add = [&]<class Unit, class T>(Unit, T) {
    for (const Candidate& each : p.windowed
                                     ? rank<Unit, T, matrix::Factors::windowed>(p, type, target)
                                     : rank<Unit, T, matrix::Factors::plain>(p, type, target))
      methods.push_back(tiled_method(each.kernel, each.splits, traits.has_fixed_weights));
  };
  matrix::visit_any_unit(target, type, add);
  return methods;
}

[[maybe_unused]] const bool has_tiles = tiled_gemms.add(kernels, list_tiles);

}  // namespace

std::shared_ptr<const GemmMethod> tiled_method(const TileKernel& kernel, std::int64_t splits,
                                               bool has_fixed_weights) {
  return std::make_shared<TiledGemm>(kernel, splits, has_fixed_weights);
}

void launch_packed(Emitter& emit, const ops::PendingProduct& product,
                   const ops::PendingWeights& weights, bool has_fixed_weights) {
  const DType type = product.a.value().dtype;
  matrix::visit_unit(emit.target(), type, [&]<class Unit, class T>(Unit, T) {
    const Candidate best =
        rank<Unit, T, matrix::Factors::packed>(matrix::PackedTiles{}, {"", ""}, product.outline,
                                               type, emit.target())
            .front();
    launch_tiles(emit, product, best.kernel, best.splits, has_fixed_weights, weights);
  });
}

}  // namespace syclone::gpu
