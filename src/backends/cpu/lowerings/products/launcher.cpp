#include "backends/cpu/lowerings/products/launcher.hpp"

#include <algorithm>
#include <array>

#include "backends/cpu/kernel_set.hpp"
#include "ops/elementwise/map.hpp"

namespace syclone::cpu {
namespace {

std::string_view name_of(Words words) {
  return std::array{"floats", "bfloat16 pairs", "int16 pairs", "int8 quads", "checked int8 quads"}
      .at(static_cast<std::size_t>(words));
}

Words choose_words(const Lowering& lowering, const ops::EpilogueSpec& epilogue) {
  if (const auto& quantization = epilogue.quantization) {
    if (quantization->is_symmetric && can_multiply(Words::int8_quads)) return Words::int8_quads;
    return quantization->is_symmetric && quantization->is_mild && can_multiply(Words::checked_quads)
               ? Words::checked_quads
               : Words::int16_pairs;
  }
  return lowering.factor_type() == DType::bfloat16 ? Words::bfloat16_pairs : Words::floats;
}

/// Rows that lie a multiple of 4 KiB apart compete for one set of the L1 cache. If they are read
/// often enough, a ops::copy that spaces them otherwise pays.
View spread_rows(Emitter& emit, const View& a, ProductProblem& p) {
  constexpr std::int32_t cache_way = 1024;
  constexpr std::int32_t cache_line = 16;
  if (p.windowed || p.batches > 1 || p.a_row_stride % cache_way != 0 || p.n < 128 ||
      p.m < tile_rows || std::int64_t{p.m} * (p.depth + 2 * cache_line) > max_elements) {
    return a;
  }
  const View rows = a.with({{p.m, p.depth}, {p.a_row_stride, 1}, a.layout.offset});
  p.a_row_stride = (ceil_div(p.depth, cache_line) | 1) * cache_line;
  View spread = emit.allocate(DType::float32, {p.m, p.a_row_stride});
  spread.layout.shape.back() = p.depth;
  ops::copy(emit, rows, spread);
  return spread;
}

View transform_filter(Emitter& emit, const View& packed, WinogradTile tile, std::int32_t inputs,
                      std::int32_t outputs) {
  View result = emit.allocate(DType::float32,
                              {round_up(outputs, winograd_width()), tile.positions(), inputs});
  emit.launch([=, threads = emit.target().compute_units](Binder& bind) {
    return WinogradFilter(
        {tile, bind.read(packed).as<float>(), bind.write(result).as<float>(), inputs, outputs},
        threads);
  });
  return result;
}

std::unique_ptr<ops::ProductLauncher> make_gemm_launcher(Lowering& lowering,
                                                         const ops::EpilogueSpec& epilogue) {
  return std::make_unique<GemmLauncher>(lowering, epilogue);
}

[[maybe_unused]] const bool has_gemm_launcher =
    ops::tuned_launcher.add(kernels, make_gemm_launcher);

}  // namespace

std::vector<WinogradTile> winograd_tiles(const ProductProblem& p) {
  constexpr int min_channels = 16;
  const Window::Axis& y = p.window.y;
  const Window::Axis& x = p.window.x;
  const int taps = x.kernel.value();
  const bool is_plain = p.batches == 1 && p.window.is_flat() && y.kernel.value() == taps &&
                        x.stride == 1 && x.dilation == 1 && y.stride == 1 && y.dilation == 1;
  if (!is_plain || p.depth < min_channels || p.depth > Winograd::max_inputs || p.n < min_channels ||
      std::int64_t{p.depth} * p.n > max_elements / 256) {
    return {};
  }
  if (taps == 3) return {{2, 3}, {4, 3}, {6, 3}};
  return taps == 5 ? std::vector<WinogradTile>{{4, 5}} : std::vector<WinogradTile>();
}

struct GemmLauncher::Method {
  enum class Kind : std::uint8_t { gemm, unpacked_gemm, gemv, unpacked_gemv, winograd };

  Kind kind;
  Blocking blocking{};
  WinogradTile tile{};

  bool operator==(const Method& other) const {
    return kind == other.kind && blocking == other.blocking && tile.outputs == other.tile.outputs;
  }
  friend std::string to_string(const Method& method) {
    if (method.kind == Kind::winograd) return concat("Winograd ", method.tile.outputs);
    if (method.kind == Kind::gemm) return to_string(method.blocking);
    if (method.kind == Kind::unpacked_gemm) return "packed on the way";
    return method.kind == Kind::gemv ? "streamed" : "streamed unpacked";
  }
};

GemmLauncher::GemmLauncher(Lowering& lowering, const ops::EpilogueSpec& epilogue)
    : GemmLauncher(lowering, epilogue, choose_words(lowering, epilogue)) {}

std::string GemmLauncher::rows_name() const {
  // Int16 pairs depend on the ops::zero point too.
  return concat("left factor in ", name_of(words_),
                words_ == Words::int16_pairs ? concat(" less ", lowering_.facts(2).identity) : "");
}

View GemmLauncher::rows(Emitter& emit, const View& view, bool is_image) const {
  const Layout& layout = view.layout;
  if (words_ == Words::floats) {
    const Layout pixels = layout.axes(0, layout.rank() - (is_image ? 2 : 1));
    const bool is_ready =
        view.dtype == DType::float32 && layout.strides.back() == 1 &&
        (!is_image || (layout.shape.end()[-2] == 1 && pixels.reshaped({pixels.size()})));
    return is_ready ? view : ops::make_dense(emit, view, DType::float32);
  }
  const View dense =
      ops::make_dense(emit, view, epilogue_.quantization ? view.dtype : DType::float32);
  Extents shape = view.shape();
  shape.back() = ceil_div<std::int64_t>(shape.back(), elements_per_word(words_));
  if (holds_quads(words_) && view.dtype == quad_code_type() && layout.shape.back() % 4 == 0)
    return {dense.buffer, DType::float32, {shape, dense_strides(shape), dense.layout.offset / 4}};

  View result = emit.allocate(DType::float32, shape);
  const auto zero_point =
      words_ == Words::int16_pairs ? std::optional(lowering_.input(2)) : std::nullopt;
  const std::int64_t columns = layout.shape.back();
  emit.launch([=, words = words_, threads = emit.target().compute_units](Binder& bind) {
    return Recode({words, bind.read(dense), zero_point ? bind.read(*zero_point) : Source{},
                   bind.write(result).as<std::byte>(), to_int32(dense.layout.size() / columns),
                   to_int32(columns)},
                  threads);
  });
  return result;
}

std::optional<View> GemmLauncher::column_scales() const {
  if (!epilogue_.has_column_scales) return std::nullopt;
  return ops::dense_input(lowering_, 2, DType::float32);
}

std::string GemmLauncher::scaled_name(const std::string& name) const {
  return epilogue_.has_column_scales ? concat(name, " times ", lowering_.facts(2).identity) : name;
}

std::optional<DType> GemmLauncher::exact_half(const ops::RightFactor& factor) const {
  return words_ == Words::floats && !epilogue_.has_column_scales
             ? lowering_.exact_half(factor.operand)
             : std::nullopt;
}

View GemmLauncher::packed(const ops::RightFactor& factor, std::optional<DType> half) const {
  const std::optional<View> scales = column_scales();
  const DType type = lowering_.operands()[factor.operand].dtype;
  Undo undo;
  const bool is_exact = words_ == Words::bfloat16_pairs
                            ? type == DType::bfloat16 && !scales
                            : type == DType::float32 || type == DType::int8 || half ||
                                  (is_half(type) && words_ == Words::floats && !scales);
  if (!factor.is_shared && is_exact) {
    undo = [factor, words = words_](Emitter& emit, const View& packed, const View& to) {
      unpack(emit, words == Words::floats ? ops::make_dense(emit, packed, to.dtype) : packed,
             factor.arrange(to), factor.tap_axes, words);
    };
  }
  return lowering_.prepared(
      factor.operand, scaled_name(concat(factor.name, " in ", half ? "halves" : name_of(words_))),
      [&](Emitter& emit, const View& view) {
        const View panels = pack(emit, factor.arrange(view), factor.tap_axes, words_, scales);
        return half ? ops::make_dense(emit, panels, *half) : panels;
      },
      undo);
}

ops::PendingProduct GemmLauncher::prepare(ProductProblem outline, const ops::RightFactor& factor,
                                          std::optional<DType> half) const {
  const View b = packed(factor, half);
  factor.describe(b, 1, outline);
  return {outline, {}, b, {}, {lowering_, epilogue_, DType::float32}};
}

std::vector<GemmLauncher::Method> GemmLauncher::list_methods(const ProductProblem& p,
                                                             const ops::RightFactor& factor) const {
  using Kind = Method::Kind;
  std::vector<Method> methods;
  for (const Blocking& blocking : blockings_for(p)) methods.push_back({Kind::gemm, blocking});
  if (words_ != Words::floats) return methods;
  if (!p.windowed && p.m <= Gemv::max_rows) {
    methods = {{Kind::gemv}, methods.front()};
    if (factor.has_dense_columns && !epilogue_.has_column_scales)
      methods.insert(methods.begin(), {Kind::unpacked_gemv});
  } else if (factor.depth_stride != 0) {
    // With few rows, writing a packed copy and reading it back costs more than the product does.
    // Contiguous columns make that so for more rows, as they are prefetched during the product.
    const bool has_columns = factor.depth_stride == 1;
    const std::int32_t few_rows = has_columns ? 240 : 128;
    const std::int64_t cached_floats = has_columns ? 1 << 15 : 1 << 18;
    const bool pays = p.m <= few_rows && std::int64_t{p.n} * p.k() >= cached_floats;
    methods.insert(
        pays ? methods.begin() : methods.end(),
        {Kind::unpacked_gemm, has_columns ? Blocking{240, 64, 1024} : Blocking{240, 512, 128}});
  }

  const int threads = lowering_.emitter().target().compute_units;
  double least = ops::work_of(p).operations / 2 / threads;
  Method fastest = methods.front();
  for (const WinogradTile tile : winograd_tiles(p)) {
    methods.push_back({Kind::winograd, {}, tile});
    // F(6, 3) has three times the rounding error, which a deep network can amplify past the bound.
    if (tile.outputs > 4) continue;
    // A filter that changes is transformed in every run, through memory.
    constexpr double transform_cost = 24;
    const double filter_cost = lowering_.facts(1).is_fixed
                                   ? 0
                                   : transform_cost * tile.positions() * p.depth * p.n / threads;
    if (const double cost = Winograd(p, tile, threads).cost(threads) + filter_cost; cost < least) {
      least = cost;
      fastest = methods.back();
    }
  }
  methods.insert(methods.begin(), fastest);
  return methods;
}

void GemmLauncher::launch_gemm(const ops::PendingProduct& product, const Blocking& blocking) const {
  Emitter& emit = lowering_.emitter();
  std::vector<View> parts;
  for (std::size_t operand = 2; epilogue_.quantization && operand < epilogue_.first_operand();
       ++operand)
    parts.push_back(ops::dense_input(lowering_, operand));
  const std::int32_t shift = lowering_.operands()[1].dtype == DType::uint8 ? 128 : 0;
  const ops::Quantization quantization = epilogue_.quantization.value_or(ops::Quantization{});
  emit.launch(
      [=, words = words_, threads = emit.target().compute_units](Binder& bind) {
        Gemm kernel(product(bind), blocking, threads);
        kernel.words = words;
        if (!parts.empty()) {
          kernel.quantized = {bind.read(parts[0]),
                              bind.read(parts[1]).as<std::int32_t>(),
                              shift,
                              parts.size() > 2 ? bind.read(parts[2]).as<float>() : nullptr,
                              quantization.result_zero_point,
                              quantization.sum};
        }
        return kernel;
      },
      {ops::work_of(product.outline).operations * elements_per_word(words_)});
}

void GemmLauncher::launch(ProductProblem outline, const View& a, const ops::RightFactor& factor,
                          const View& result) const {
  Emitter& emit = lowering_.emitter();
  const int threads = emit.target().compute_units;
  const Method method =
      emit.choose(ops::describe(outline, name_of(words_)), list_methods(outline, factor));

  if (method.kind == Method::Kind::gemm) {
    const View rows = spread_rows(emit, a, outline);
    // Widening each block costs a third of the speed with few rows, and 3% with many.
    const bool keeps_halves = lowering_.facts(factor.operand).is_bulky;
    ops::PendingProduct product =
        prepare(outline, factor, keeps_halves ? exact_half(factor) : std::nullopt);
    product.a = rows;
    product.c = result;
    launch_gemm(product, method.blocking);
  } else if (method.kind == Method::Kind::unpacked_gemm) {
    const View rows = spread_rows(emit, a, outline);
    const View b = factor.arrange(lowering_.input(factor.operand));
    factor.describe(b, factor.tap_axes + 1, outline);
    const std::optional<View> scales = column_scales();
    const ops::PendingProduct product{
        outline, rows, b, result, {lowering_, epilogue_, DType::float32}};
    emit.launch(
        [=, stride = to_int32(factor.depth_stride)](Binder& bind) {
          Gemm kernel(product(bind), method.blocking, threads, stride);
          if (scales) kernel.b_scales = bind.read(*scales).as<float>();
          return kernel;
        },
        ops::work_of(outline));
  } else if (method.kind != Method::Kind::winograd) {
    const bool packs = method.kind == Method::Kind::gemv;
    const View b = packs ? packed(factor, exact_half(factor)) : factor.arrange(lowering_.input(1));
    factor.describe(b, packs ? 1 : factor.tap_axes + 1, outline);
    const ops::PendingProduct product{
        outline, a, b, result, {lowering_, epilogue_, DType::float32}};
    emit.launch([=](Binder& bind) { return Gemv(product(bind), packs, threads); },
                ops::work_of(outline));
  } else {
    // A fixed filter is transformed by a plan of its own, which cannot read this plan's panels.
    const auto panels = lowering_.facts(1).is_fixed ? std::nullopt : std::optional(packed(factor));
    const View b = lowering_.prepared(
        1, scaled_name(to_string(method)), [&](Emitter& target, const View& view) {
          return transform_filter(
              target,
              panels ? *panels : pack(target, factor.arrange(view), factor.tap_axes, words_),
              method.tile, outline.depth, outline.n);
        });
    ops::PendingProduct product = prepare(outline, factor);
    product.a = a;
    product.c = result;
    const Winograd divided(outline, method.tile, threads);
    emit.launch(
        [=](Binder& bind) {
          Winograd kernel = divided;
          kernel.direct.problem = product(bind);
          kernel.transformed_filter = bind.read(b).as<float>();
          return kernel;
        },
        {divided.operations()});
  }
}

}  // namespace syclone::cpu
