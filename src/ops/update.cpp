#include "ops/update.hpp"

#include "ops/map.hpp"

namespace syclone::ops {
namespace {

using ir::View;

View token(const View& view) { return view.with({{}, {}, view.layout.offset}); }

struct After final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }
  [[nodiscard]] bool only_moves() const override { return true; }
  View lower(ir::Lowering& lowering) const override { return lowering.input(0); }
};

struct UnlessFaulted final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& /*operands*/) const override { return {}; }

  View lower(ir::Lowering& lowering) const override {
    View result = lowering.emitter().allocate(DType::float32, {});
    lowering.emitter().launch(
        [result, x = dense_input(lowering, 0, DType::float32)](ir::Binder& bind) {
          return portable::UnlessFaulted{bind.fault_flag(), bind.read(x).as<float>(),
                                         bind.write(result).as<float>()};
        });
    return result;
  }
};

struct Announce final : ir::Op {
  explicit Announce(std::int64_t index) : index(index) {}

  [[nodiscard]] ir::Type infer(const ir::Operands& /*operands*/) const override {
    return {DType::int32, {}};
  }

  View lower(ir::Lowering& lowering) const override {
    const View flags = lowering.input(0);
    lowering.emitter().launch(
        [flags, variable = lowering.input(1), index = index](ir::Binder& bind) {
          bind.read(variable);  // Orders this launch after all that write to it.
          return portable::Announce{bind.write(flags).as<std::int32_t>() + index};
        });
    return token(flags);
  }

  std::int64_t index;
};

/// Updates the elements from `first` up to but not including `end`.
template <class T, class Values = T>
void launch_runs(ir::Emitter& emit, const UpdateRule& rule, const View& controls,
                 std::vector<View> arrays, std::int64_t first, std::int64_t end) {
  if (first == end) return;
  for (View& array : arrays) array.layout = {{end - first}, {1}, array.layout.offset + first};
  emit.launch([=](ir::Binder& bind) {
    const auto changed = [&](std::size_t index) {
      return index < arrays.size() ? bind.write(arrays[index]).as<Values>() : nullptr;
    };
    const auto number = [](double value) { return static_cast<T>(value); };
    return portable::Update<T, Values>{
        rule.kind,
        number(rule.momentum),
        number(1 - rule.momentum),
        number(rule.beta),
        number(1 - rule.beta),
        number(rule.epsilon),
        number(rule.decay),
        bind.read(controls).as<T>(),
        bind.read(arrays[0]).as<Values>(),
        changed(1),
        changed(2),
        changed(3),
        static_cast<std::uint32_t>((end - first) * sizeof(T) / sizeof(Values))};
  });
}

}  // namespace

ir::Type Update::infer(const ir::Operands& operands) const { return {operands[2].dtype, {}}; }

View Update::lower(ir::Lowering& lowering) const {
  constexpr int width = 4;
  ir::Emitter& emit = lowering.emitter();
  const DType dtype = lowering.type().dtype;
  const View controls = dense_input(lowering, 1, dtype);
  std::vector arrays{dense_input(lowering, 0, dtype)};
  for (std::size_t operand = 2; operand < lowering.operands().size(); ++operand)
    arrays.push_back(lowering.input(operand));
  arrays[1].layout.offset += offset;
  const std::int64_t size = arrays[0].layout.size();
  if (dtype == DType::float64) {
    launch_runs<double>(emit, rule, controls, arrays, 0, size);
  } else {
    const std::int64_t whole = arrays[1].is_aligned() ? size / width * width : 0;
    launch_runs<float, portable::FourFloats>(emit, rule, controls, arrays, 0, whole);
    launch_runs<float>(emit, rule, controls, arrays, whole, size);
  }
  return token(arrays[1]);
}

ir::Value after(ir::Value x, const ir::Values& others) {
  ir::Values operands{x};
  operands.insert(operands.end(), others.begin(), others.end());
  return ir::make<After>(operands);
}

ir::Value unless_faulted(ir::Value x) { return ir::make<UnlessFaulted>({x}); }

ir::Value announce(ir::Value flags, std::int64_t index, const ir::Values& updates) {
  ir::Values operands{flags, updates.front().input(2)};
  operands.insert(operands.end(), updates.begin(), updates.end());
  return ir::make<Announce>(operands, index);
}

}  // namespace syclone::ops
