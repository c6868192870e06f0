#include "ops/training/update.hpp"

#include <optional>

#include "ops/elementwise/map.hpp"

namespace syclone::ops {
namespace {

View token(const View& view) { return view.with({{}, {}, view.layout.offset}); }

struct After final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& operands) const override {
    return {operands[0].dtype, operands[0].shape};
  }
  [[nodiscard]] bool only_moves() const override { return true; }
  View lower(Lowering& lowering) const override { return lowering.input(0); }
};

struct UnlessFaulted final : ir::Op {
  [[nodiscard]] ir::Type infer(const ir::Operands& /*operands*/) const override { return {}; }

  View lower(Lowering& lowering) const override {
    View result = lowering.emitter().allocate(DType::float32, {});
    lowering.emitter().launch([result, x = dense_input(lowering, 0, DType::float32)](Binder& bind) {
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

  View lower(Lowering& lowering) const override {
    const View flags = lowering.input(0);
    lowering.emitter().launch([flags, variable = lowering.input(1), index = index](Binder& bind) {
      bind.read(variable);  // Orders this launch after all that write to it.
      return portable::Announce{bind.write(flags).as<std::int32_t>() + index};
    });
    return token(flags);
  }

  std::int64_t index;
};

/// The operands of an update, cut down to the elements of one launch.
struct Run {
  UpdateRule rule;
  View controls;
  std::vector<View> arrays;  ///< The gradient, and then those that change.
  std::optional<View> alarm;

  template <class Values>
  Values* changed(Binder& bind, std::size_t index) const {
    return index < arrays.size() ? bind.write(arrays[index]).as<Values>() : nullptr;
  }

  template <class T, class Values>
  [[nodiscard]] std::uint32_t count() const {
    return static_cast<std::uint32_t>(arrays[0].layout.size() * sizeof(T) / sizeof(Values));
  }

  template <class T, class Values>
  portable::Update<T, Values> update(Binder& bind) const {
    const auto number = [](double value) { return static_cast<T>(value); };
    return {rule.kind,
            number(rule.momentum),
            number(1 - rule.momentum),
            number(rule.beta),
            number(1 - rule.beta),
            number(rule.epsilon),
            number(rule.decay),
            bind.read(controls).as<T>(),
            bind.read(arrays[0]).as<Values>(),
            changed<Values>(bind, 1),
            changed<Values>(bind, 2),
            changed<Values>(bind, 3),
            count<T, Values>()};
  }

  template <class T, class Values>
  portable::Deposit<T, Values> deposit(Binder& bind, std::uint32_t share) const {
    return {bind.read(controls).as<T>(),
            bind.read(arrays[0]).as<Values>(),
            changed<Values>(bind, 1),
            changed<Values>(bind, 2),
            {bind.write(alarm.value()).as<std::int32_t>()},
            count<T, Values>(),
            share};
  }
};

/// Updates the elements from `first` up to but not including `end`.
template <class T, class Values = T>
void launch_run(Emitter& emit, Run run, std::int64_t first, std::int64_t end) {
  if (first == end) return;
  for (View& array : run.arrays) array.layout = {{end - first}, {1}, array.layout.offset + first};
  if (run.alarm) {
    const std::uint32_t share = emit.target().prefers().takes_long_runs ? 32 : 1;
    emit.launch([run, share](Binder& bind) { return run.deposit<T, Values>(bind, share); });
  } else {
    emit.launch([run](Binder& bind) { return run.update<T, Values>(bind); });
  }
}

}  // namespace

ir::Type Update::infer(const ir::Operands& operands) const { return {operands[2].dtype, {}}; }

View Update::lower(Lowering& lowering) const {
  constexpr int width = 4;
  Emitter& emit = lowering.emitter();
  const DType dtype = lowering.type().dtype;
  Run run{rule, dense_input(lowering, 1, dtype), {dense_input(lowering, 0, dtype)}, std::nullopt};
  std::size_t end = lowering.operands().size();
  if (rule.kind == UpdateRule::Kind::accumulate) run.alarm = lowering.input(--end);
  for (std::size_t operand = 2; operand < end; ++operand) {
    run.arrays.push_back(lowering.input(operand));
    run.arrays.back().layout.offset += offset;
  }
  const std::int64_t size = run.arrays[0].layout.size();
  if (dtype == DType::float64) {
    launch_run<double>(emit, run, 0, size);
  } else {
    const std::int64_t whole = run.arrays[1].is_aligned() ? size / width * width : 0;
    launch_run<float, portable::FourFloats>(emit, run, 0, whole);
    launch_run<float>(emit, run, whole, size);
  }
  return token(run.arrays[1]);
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
