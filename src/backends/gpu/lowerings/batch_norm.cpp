// Batch normalisation in training, on a GPU.
#include "ops/nn/batch_norm.hpp"

#include "backends/gpu/kernel_set.hpp"
#include "backends/gpu/norm_gradients.hpp"
#include "device/lowerings.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/reducer.hpp"

namespace syclone::gpu {
namespace {

template <class Op>
bool supports_batch_norm(const Op& /*op*/, const Fit& fit) {
  const ir::Dim& channels = fit.operands[0].shape.back();
  return fit.dtype == DType::float32 && channels.is_constant() && channels != 0 &&
         channels.value() % octet == 0;
}

/// With about so many work-groups for each multiprocessor, if the rows suffice.
PixelSchedule schedule_pixels(const View& image, const Target& target, int groups_per_unit) {
  const std::int64_t channels = image.shape().back();
  PixelSchedule schedule{to_int32(image.layout.size() / channels), to_int32(channels)};
  constexpr auto max_blocks = static_cast<int>(ops::Reducer::max_chain / PixelSchedule::in_flight);
  const int wanted = std::max(groups_per_unit * target.compute_units / schedule.strips(), 1);
  const int blocks = std::clamp(ceil_div(schedule.blocks(), wanted), 1, max_blocks);
  schedule.parts = std::max(ceil_div(schedule.blocks(), blocks), 1);
  return schedule;
}

/// A vector for each of the op's items from `first` up to but not including `end`.
std::vector<View> give_vectors(Lowering& lowering, const PixelSchedule& schedule, std::size_t first,
                               std::size_t end) {
  Emitter& emit = lowering.emitter();
  std::vector<View> vectors;
  for (std::size_t index = first; index < end; ++index) {
    lowering.give_item(index,
                       vectors.emplace_back(emit.allocate(DType::float32, {schedule.channels})));
    if (schedule.rows == 0) ops::copy(emit, ops::zero(emit, DType::float32), vectors.back());
  }
  return vectors;
}

std::vector<View> read_vectors(Lowering& lowering, std::size_t first) {
  std::vector<View> vectors;
  while (first < lowering.operands().size())
    vectors.push_back(ops::dense_input(lowering, first++, DType::float32));
  return vectors;
}

View lower_batch_statistics(const ops::BatchStatistics& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View image = ops::dense_input(lowering, 0);
  const PixelSchedule schedule = schedule_pixels(image, emit.target(), 3);
  const std::vector<View> results =
      give_vectors(lowering, schedule, 0, ops::BatchStatistics::count);
  if (schedule.rows == 0) return results.front();
  const View partial = emit.allocate(DType::float32, {schedule.parts, 2, schedule.channels});
  emit.launch([=](Binder& bind) {
    return BatchSums<false>{.schedule = schedule,
                            .input = bind.read(image),
                            .partial = bind.write(partial).as<float>()};
  });
  emit.launch(
      [=, operands = read_vectors(lowering, 1), epsilon = op.epsilon,
       momentum = op.momentum](Binder& bind) {
        FinishStatistics kernel{.parts = {schedule, bind.read(partial).as<float>()},
                                .input = bind.read(image),
                                .epsilon = epsilon,
                                .momentum = momentum};
        std::ranges::transform(operands, kernel.operands.begin(),
                               [&](const View& view) { return bind.read(view).as<float>(); });
        std::ranges::transform(results, kernel.results.begin(),
                               [&](const View& view) { return bind.write(view).as<float>(); });
        return kernel;
      },
      {.bytes = static_cast<double>(byte_count(partial.dtype, partial.shape()))});
  return results.front();
}

View lower_batch_norm_gradient(const ops::BatchNormGradient& op, Lowering& lowering) {
  Emitter& emit = lowering.emitter();
  const View image = ops::dense_input(lowering, 0);
  const View seed = ops::dense_input(lowering, 1);
  const PixelSchedule schedule = schedule_pixels(image, emit.target(), 2);
  const std::vector<View> results = give_vectors(lowering, schedule, 1, 3);
  View of_image = emit.allocate(lowering.storage(), image.shape());
  lowering.give_item(0, of_image);
  if (schedule.rows == 0) return of_image;

  const auto statistics =
      [given = read_vectors(lowering, ops::BatchNormGradient::first_statistic)](Binder& bind) {
        const auto at = [&](std::size_t index) { return bind.read(given[index]).as<float>(); };
        using At = ops::BatchStatistics;
        return BatchVectors{at(At::mean), at(At::residue), at(At::reciprocal), at(At::scale),
                            at(At::shift)};
      };
  const bool is_rectified = op.is_rectified;
  const View partial = emit.allocate(DType::float32, {schedule.parts, 2, schedule.channels});
  const View line = emit.allocate(DType::float32, {2, schedule.channels});
  emit.launch([=](Binder& bind) {
    return BatchSums<true>{schedule,         bind.read(image), bind.read(seed),
                           statistics(bind), is_rectified,     bind.write(partial).as<float>()};
  });
  emit.launch([=](Binder& bind) {
    return FinishBatchGradient{{schedule, bind.read(partial).as<float>()},
                               statistics(bind),
                               bind.write(results[0]).as<float>(),
                               bind.write(results[1]).as<float>(),
                               bind.write(line).as<float>()};
  });
  if (!lowering.needs_item(0)) return of_image;
  emit.launch([=](Binder& bind) {
    return BatchGradient{schedule,
                         bind.read(image),
                         bind.read(seed),
                         statistics(bind),
                         is_rectified,
                         bind.read(line).as<float>(),
                         bind.write(of_image)};
  });
  return of_image;
}

[[maybe_unused]] const bool has_batch_norm =
    add_lowering(kernels, lower_batch_statistics, supports_batch_norm<ops::BatchStatistics>) &&
    add_lowering(kernels, lower_batch_norm_gradient, supports_batch_norm<ops::BatchNormGradient>);

}  // namespace
}  // namespace syclone::gpu
