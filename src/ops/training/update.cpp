#include "ops/training/update.hpp"

#include <map>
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

void launch_alone(Emitter& emit, const Run& run) {
  constexpr int width = 4;
  const std::int64_t size = run.arrays[0].layout.size();
  if (run.controls.dtype == DType::float64) return launch_run<double>(emit, run, 0, size);
  const std::int64_t whole = run.arrays[1].is_aligned() ? size / width * width : 0;
  launch_run<float, portable::FourFloats>(emit, run, 0, whole);
  launch_run<float>(emit, run, whole, size);
}

void launch_together(Emitter& emit, std::vector<Run> runs) {
  using portable::UpdateMany;
  if (runs.empty()) return;
  emit.launch([runs = std::move(runs)](Binder& bind) {
    UpdateMany kernel{};
    for (const Run& run : runs) {
      const auto one = kernel.rule = run.update<float, float>(bind);
      kernel.arrays.at(kernel.length++) = {one.gradients, one.weights,  one.means,
                                           one.squares,   kernel.count, one.count};
      kernel.count +=
          round_up<std::uint32_t>(ceil_div(one.count, UpdateMany::width), portable_group_size);
    }
    return kernel;
  });
}

}  // namespace

ir::Type Deposit::infer(const ir::Operands& operands) const { return {operands[2].dtype, {}}; }

View Deposit::lower(Lowering& lowering) const {
  const DType dtype = lowering.type().dtype;
  const std::size_t last = lowering.operands().size() - 1;
  Run run{
      {}, dense_input(lowering, 1, dtype), {dense_input(lowering, 0, dtype)}, lowering.input(last)};
  for (std::size_t operand = 2; operand < last; ++operand) {
    run.arrays.push_back(lowering.input(operand));
    run.arrays.back().layout.offset += offset;
  }
  launch_alone(lowering.emitter(), run);
  return token(run.arrays[1]);
}

View Updates::lower(Lowering& lowering) const {
  constexpr std::int64_t max_shared = 1 << 26;  // So that the indices of a launch fit 32 bits.
  Emitter& emit = lowering.emitter();
  std::map<DType, View> controls;
  std::vector<Run> waiting;
  for (std::size_t operand = 1; operand < lowering.operands().size();) {
    const DType dtype = lowering.operands()[operand + 1].dtype;
    if (!controls.contains(dtype)) controls[dtype] = dense_input(lowering, 0, dtype);
    Run run{rule, controls.at(dtype), {dense_input(lowering, operand++, dtype)}, std::nullopt};
    for (int array = 0; array <= rule.states(); ++array)
      run.arrays.push_back(lowering.input(operand++));
    // Finding an index's array would take longer there than a launch does.
    if (emit.target().prefers().takes_long_runs || dtype != DType::float32 ||
        run.arrays[0].layout.size() > max_shared) {
      launch_alone(emit, run);
      continue;
    }
    waiting.push_back(run);
    if (waiting.size() == portable::UpdateMany::capacity)
      launch_together(emit, std::exchange(waiting, {}));
  }
  launch_together(emit, waiting);
  return token(lowering.input(2));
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
