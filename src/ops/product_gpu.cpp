#include "ops/product_gpu.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>

#include "kernels/gpu/kernels.hpp"
#include "kernels/portable/stage.hpp"
#include "ops/map.hpp"

namespace syclone::ops {
namespace {

using ir::View;
using BindProblem = std::function<ProductProblem(ir::Binder&)>;

template <class Visitor>
void visit_factor(DType type, const Visitor& visitor) {
  if (type == DType::float32) return visitor(float{});
  if (type == DType::float16) return visitor(Float16{});
  visitor(BFloat16{});
}

View stage(ir::Emitter& emit, const View& view, DType dtype) {
  const std::int64_t width = vector_bytes / size_of(dtype);
  const std::int64_t columns = view.shape().back();
  Shape vectors = view.shape();
  vectors.back() = round_up(columns, width);
  View staged = emit.allocate(dtype, vectors);
  vectors.back() /= width;

  Layout input{vectors, view.layout.strides};
  input.strides.back() *= width;
  Layout column{vectors, Strides(vectors.size(), 0)};
  column.strides.back() = width;
  // Neighbouring work-items read neighbouring addresses, as their writes are wide anyway.
  Axes order = all_axes(input.rank());
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::int64_t axis) { return std::abs(input.strides[axis]); });

  visit_factor(dtype, [&]<class T>(T) {
    const portable::Stage<T> outline{{},
                                     {},
                                     Indexer(input.transposed(order)),
                                     Indexer(Layout::dense(vectors).transposed(order)),
                                     Indexer(column.transposed(order)),
                                     static_cast<std::int32_t>(columns),
                                     static_cast<std::int32_t>(view.layout.strides.back()),
                                     static_cast<std::uint32_t>(element_count(vectors))};
    emit.launch([=](ir::Binder& bind) {
      portable::Stage<T> kernel = outline;
      kernel.input = bind.read(view);
      kernel.output = bind.write(staged);
      return kernel;
    });
  });
  return staged;
}

template <class TileShape>
std::int64_t count_tiles(const ProductProblem& p) {
  return std::int64_t{p.batches} * ceil_div(p.m, TileShape::rows) *
         ceil_div(p.n, TileShape::columns);
}

template <class T, class TileShape>
void launch_tiles(ir::Emitter& emit, const ProductProblem& outline, const BindProblem& problem) {
  // A problem with too few tiles to fill the device is also split along k.
  constexpr std::int32_t min_split_steps = 4;
  const auto steps = ceil_div<std::int32_t>(outline.k(), gpu::GemmSchedule::step_bytes / sizeof(T));
  const std::int64_t room = 2 * emit.target().compute_units / count_tiles<TileShape>(outline);
  const auto wanted =
      room < 3 || steps < 3 * min_split_steps
          ? 1
          : static_cast<std::int32_t>(std::min<std::int64_t>(room, steps / min_split_steps));
  const std::int32_t steps_per_split = ceil_div(steps, wanted);
  const std::int32_t splits = ceil_div(steps, steps_per_split);
  const gpu::GemmSchedule schedule{Divisor(ceil_div(outline.n, TileShape::columns)),
                                   Divisor(ceil_div(outline.m, TileShape::rows)), Divisor(splits),
                                   Divisor(outline.depth), steps_per_split};
  const auto launch_gemm = [&](const BindProblem& bound) {
    if (outline.windowed) {
      emit.launch(
          [=](ir::Binder& bind) { return gpu::Gemm<T, TileShape, true>{bound(bind), schedule}; },
          work_of(outline));
    } else {
      emit.launch(
          [=](ir::Binder& bind) { return gpu::Gemm<T, TileShape, false>{bound(bind), schedule}; },
          work_of(outline));
    }
  };
  if (splits == 1) return launch_gemm(problem);

  const std::int32_t size = outline.batches * outline.m * outline.n;
  const View partial = emit.allocate(DType::float32, {splits, size});
  launch_gemm([=](ir::Binder& bind) {
    ProductProblem part = problem(bind);
    part.c = bind.write(partial);
    part.epilogue = {};
    return part;
  });
  emit.launch([=](ir::Binder& bind) {
    const ProductProblem whole = problem(bind);
    return gpu::SumSplits{bind.read(partial).as<float>(), whole.c, whole.epilogue,
                          Divisor(whole.c_row_stride),    size,    splits};
  });
}

enum class Tile : std::uint8_t { small, tall, large };

std::string to_string(Tile tile) {
  return std::array{"small tiles", "tall tiles", "large tiles"}.at(static_cast<std::size_t>(tile));
}

/// The largest tile that still gives every multiprocessor work, and that is not mostly empty.
/// With a short k the epilogue dominates, and small tiles hide its latency better.
Tile usual_tile(const ProductProblem& p, std::int64_t units) {
  const bool wide =
      round_up(p.n, gpu::LargeTile::columns) * 8 <= round_up(p.n, gpu::TallTile::columns) * 9;
  if (p.k() >= 256 && wide && count_tiles<gpu::LargeTile>(p) >= units) return Tile::large;
  return p.m > gpu::SmallTile::rows && count_tiles<gpu::TallTile>(p) >= units ? Tile::tall
                                                                              : Tile::small;
}

template <class T>
void launch_on_gpu(ir::Emitter& emit, const ProductProblem& outline, const BindProblem& problem) {
  if constexpr (!std::is_same_v<T, float>) {
    if (emit.target().tensor_cores) {
      const std::vector tiles{usual_tile(outline, emit.target().compute_units), Tile::small,
                              Tile::tall, Tile::large};

      switch (emit.choose(describe(outline, "halves"), tiles)) {
        case Tile::small: return launch_tiles<T, gpu::SmallTile>(emit, outline, problem);
        case Tile::tall: return launch_tiles<T, gpu::TallTile>(emit, outline, problem);
        case Tile::large: return launch_tiles<T, gpu::LargeTile>(emit, outline, problem);
      }
    }
  }
  launch_tiles<T, gpu::FmaTile>(emit, outline, problem);
}

class GpuLauncher final : public ProductLauncher {
 public:
  GpuLauncher(ir::Lowering& lowering, const Tail& tail) : lowering_(lowering), tail_(tail) {}

  [[nodiscard]] KernelFamily kernels() const override { return KernelFamily::gpu; }

  [[nodiscard]] View rows(ir::Emitter& emit, const View& view, bool is_image) const override {
    const DType type = lowering_.factor_type();
    if (is_image && !view.layout.is_dense()) return stage(emit, view, type);
    const View aligned = align_rows(emit, view, type);
    return is_image ? make_dense(emit, aligned, type) : aligned;
  }

  void launch(ProductProblem outline, const View& a, const RightFactor& factor,
              const View& result) const override {
    const View b = lowering_.prepared(1, factor.name, [&](ir::Emitter& emit, const View& view) {
      return rows(emit, factor.arrange(view), factor.tap_axes > 0);
    });
    factor.describe(b, factor.tap_axes + 1, outline);
    const BindProblem problem =
        PendingProduct{outline, a, b, result, {lowering_, tail_, kernels()}};
    visit_factor(lowering_.factor_type(),
                 [&]<class T>(T) { launch_on_gpu<T>(lowering_.emitter(), outline, problem); });
  }

 private:
  ir::Lowering& lowering_;
  Tail tail_;
};

}  // namespace

View align_rows(ir::Emitter& emit, const View& view, DType type) {
  const Layout& layout = view.layout;
  const std::int64_t width = vector_bytes / size_of(type);
  bool ready = view.dtype == type && layout.strides.back() == 1 && view.is_aligned() &&
               layout.shape.back() % width == 0;
  for (std::int64_t axis = 0; axis + 1 < layout.rank(); ++axis) {
    ready = ready && (layout.shape[axis] == 1 || layout.strides[axis] % width == 0);
  }
  return ready ? view : stage(emit, view, type);
}

std::unique_ptr<ProductLauncher> make_gpu_launcher(ir::Lowering& lowering, const Tail& tail) {
  return std::make_unique<GpuLauncher>(lowering, tail);
}

}  // namespace syclone::ops
