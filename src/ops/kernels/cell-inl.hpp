// The arithmetic of recurrent cells, for scalars and for vectors. It is included within a
// namespace, once for each instruction set, after kernels/cell.hpp and kernels/run.hpp.
//
// `at` is a `CellPlace` that also has:
// - `read`, `write`, `read_wide` and `write_wide`, of an array and an index;
// - `number`, `clip`, `function`, `slope` and `unless_clipped`;
// - `sums<N>()`, the unit's part of the phase's product;
// - `recall(slot, load)`, which gives what the last step passed to `keep`, or else loads it;
// - `pass(values)`, which is told the unit's part of the next product's left factor.
// A kernel that stays for all steps waits in `sums`, and is waited for until `pass`. So loads come
// before the one, and stores after the other.

template <class At>
struct Gate {
  using V = typename At::Value;

  Gate(const At& at, int index, V x) : x(x), y(at.function(index, at.clip(x))), index_(index) {}

  /// Turns the gradient of `y` into that of `x`.
  [[nodiscard]] V back(const At& at, V gradient) const {
    return at.is_active ? at.unless_clipped(x, gradient * at.slope(index_, x, y)) : at.number(0);
  }

  V x;
  V y;

 private:
  int index_;
};

template <int Count, class At>
auto read_gates(const At& at, const void* array, int gates = Count) {
  std::array<typename At::Value, Count> values;
  SYCLONE_UNROLL
  for (int gate = 0; gate < Count; ++gate)
    values[gate] = at.read(array, at.gate(at.time, gate, gates));
  return values;
}

template <class At, class Values>
void write_gates(const At& at, void* array, std::int32_t position, const Values& values,
                 int gates = std::tuple_size_v<Values>) {
  if (array == nullptr || !at.exists) return;
  SYCLONE_UNROLL
  for (int gate = 0; gate < static_cast<int>(values.size()); ++gate)
    at.write(array, at.gate(position, gate, gates), values[gate]);
}

template <class At>
auto read_extra(const At& at, int row) {
  return at.p.extra == nullptr ? at.number(0)
                               : at.read_wide(at.p.extra, row * at.p.units + at.unit);
}

template <class At>
auto recall_hidden(const At& at) {
  return at.recall(0, [&] { return at.read(at.p.hidden, at.state(at.before)); });
}

/// Ends a step with a new state, unless the sequence has ended.
template <class At, class V>
void give_hidden(At& at, V old, V next) {
  const V hidden = at.is_active ? next : old;
  at.pass(std::array{hidden});
  at.keep(0, hidden);
  at.write(at.p.hidden, at.state(at.after), hidden);
}

template <class At>
void step_plain(At& at) {
  const auto old = recall_hidden(at);
  const auto [input] = read_gates<1>(at, at.p.inputs);
  const Gate<At> gate(at, 0, input + at.template sums<1>()[0]);
  give_hidden(at, old, gate.y);
  write_gates(at, at.p.tape, at.time, std::array{gate.x});
}

template <class At>
void step_lstm(At& at) {
  const CellProblem& p = at.p;
  const bool projects = p.rule.kind == CellRule::Kind::projected_lstm;
  const auto old_hidden = projects ? at.number(0) : recall_hidden(at);
  const auto old = at.recall(1, [&] { return at.read_wide(p.memory, at.gate(at.before)); });
  const auto inputs = read_gates<4>(at, p.inputs);
  const std::array peepholes{read_extra(at, 0), read_extra(at, 1), read_extra(at, 2)};
  const auto sums = at.template sums<4>();

  const Gate<At> admit(at, 0, inputs[0] + sums[0] + peepholes[0] * old);
  const Gate<At> retain(at, 0, inputs[2] + sums[2] + peepholes[2] * old);
  const Gate<At> news(at, 1, inputs[3] + sums[3]);
  const auto kept = p.rule.couples_forget_gate ? at.number(1) - admit.y : retain.y;
  const auto memory = at.is_active ? kept * old + admit.y * news.y : old;
  const Gate<At> reveal(at, 0, inputs[1] + sums[1] + peepholes[1] * memory);
  const auto output = reveal.y * at.function(2, memory);
  if (projects) {
    at.write(p.inner, at.gate(at.time), at.is_active ? output : at.number(0));
  } else {
    give_hidden(at, old_hidden, output);
  }
  at.keep(1, memory);
  at.write_wide(p.memory, at.gate(at.after), memory);
  write_gates(at, p.tape, at.time, std::array{admit.x, reveal.x, retain.x, news.x});
}

template <class At>
void step_gru(At& at) {
  const auto old = recall_hidden(at);
  const auto inputs = read_gates<3>(at, at.p.inputs);
  const auto bias = read_extra(at, 0);
  const auto sums = at.template sums<3>();

  const Gate<At> retain(at, 0, inputs[0] + sums[0]);
  const Gate<At> reset(at, 0, inputs[1] + sums[1]);
  const auto recalled = sums[2] + bias;
  const Gate<At> news(at, 1, inputs[2] + reset.y * recalled);
  give_hidden(at, old, (at.number(1) - retain.y) * news.y + retain.y * old);
  write_gates(at, at.p.tape, at.time, std::array{retain.x, reset.x, news.x, recalled});
}

template <class At>
void step_gru_gates(At& at) {
  const auto inputs = read_gates<2>(at, at.p.inputs, 3);
  const auto sums = at.template sums<2>();
  const Gate<At> reset(at, 0, inputs[1] + sums[1]);
  at.write(at.p.inner, at.gate(at.time), at.is_active ? reset.y * recall_hidden(at) : at.number(0));
  write_gates(at, at.p.tape, at.time, std::array{inputs[0] + sums[0], reset.x}, 3);
}

template <class At>
void step_gru_candidate(At& at) {
  const CellProblem& p = at.p;
  const auto old = recall_hidden(at);
  const Gate<At> retain(at, 0, at.read(p.tape, at.gate(at.time, 0, 3)));
  const Gate<At> news(at, 1, at.read(p.inputs, at.gate(at.time, 2, 3)) + at.template sums<1>()[0]);
  give_hidden(at, old, (at.number(1) - retain.y) * news.y + retain.y * old);
  at.write(p.tape, at.gate(at.time, 2, 3), news.x);
}

/// The gradient of the state after this step, apart from what the next step's product gives.
template <class At>
auto recall_hidden_gradient(const At& at) {
  return at.read(at.p.hidden_seed, at.state(at.after)) +
         at.recall(0, [&] { return at.read_wide(at.p.hidden_carry, at.state(0)); });
}

/// `direct` is the part of `gradient` that reaches the state before this step without a product.
template <class At, class V>
void carry_hidden(At& at, V gradient, V direct) {
  const V carry = at.is_active ? direct : gradient;
  at.keep(0, carry);
  at.write_wide(at.p.hidden_carry, at.state(0), carry);
}

template <class At, class Values>
void give_sum_gradients(At& at, const Values& values) {
  at.pass(values);
  write_gates(at, at.p.sum_gradients, at.before, values);
}

template <class At>
void unstep_plain(At& at) {
  const auto seed = recall_hidden_gradient(at);
  const Gate<At> gate(at, 0, read_gates<1>(at, at.p.tape)[0]);
  const auto gradient = seed + at.template sums<1>()[0];
  give_sum_gradients(at, std::array{gate.back(at, gradient)});
  carry_hidden(at, gradient, at.number(0));
}

template <class At>
void unstep_projection(At& at) {
  const auto gradient = recall_hidden_gradient(at) + at.template sums<1>()[0];
  if (at.exists)
    at.write(at.p.output_gradients, at.state(at.time), at.is_active ? gradient : at.number(0));
  carry_hidden(at, gradient, at.number(0));
}

template <class At>
void unstep_lstm(At& at) {
  const CellProblem& p = at.p;
  const auto zero = at.number(0);
  const bool projects = p.rule.kind == CellRule::Kind::projected_lstm;
  const bool couples = p.rule.couples_forget_gate;
  const auto seed = projects ? zero : recall_hidden_gradient(at);
  const auto memory_seed = at.recall(1, [&] {
    return at.read_wide(p.memory_carry, at.gate(0));
  }) + (p.memory_seed == nullptr ? zero : at.read_wide(p.memory_seed, at.gate(at.after)));
  const auto old = at.read_wide(p.memory, at.gate(at.before));
  const auto memory = at.read_wide(p.memory, at.gate(at.after));
  const auto tape = read_gates<4>(at, p.tape);
  const std::array peepholes{read_extra(at, 0), read_extra(at, 1), read_extra(at, 2)};
  const Gate<At> admit(at, 0, tape[0]);
  const Gate<At> reveal(at, 0, tape[1]);
  const Gate<At> retain(at, 0, tape[2]);
  const Gate<At> news(at, 1, tape[3]);
  const auto shown = at.function(2, memory);
  const auto gradient = seed + at.template sums<1>()[0];

  const auto of_reveal = reveal.back(at, gradient * shown);
  const auto of_memory =
      memory_seed + gradient * reveal.y * at.slope(2, memory, shown) + of_reveal * peepholes[1];
  const auto of_admit = admit.back(at, of_memory * (couples ? news.y - old : news.y));
  const auto of_retain = couples ? zero : retain.back(at, of_memory * old);
  give_sum_gradients(
      at, std::array{of_admit, of_reveal, of_retain, news.back(at, of_memory * admit.y)});
  const auto kept = couples ? at.number(1) - admit.y : retain.y;
  const auto carry = at.is_active
                         ? of_memory * kept + of_admit * peepholes[0] + of_retain * peepholes[2]
                         : memory_seed;
  at.keep(1, carry);
  at.write_wide(p.memory_carry, at.gate(0), carry);
  if (!projects) carry_hidden(at, gradient, zero);
}

template <class At>
void unstep_gru(At& at) {
  const auto seed = recall_hidden_gradient(at);
  const auto old = at.read(at.p.hidden, at.state(at.before));
  const auto tape = read_gates<4>(at, at.p.tape);
  const Gate<At> retain(at, 0, tape[0]);
  const Gate<At> reset(at, 0, tape[1]);
  const Gate<At> news(at, 1, tape[2]);
  const auto gradient = seed + at.template sums<1>()[0];

  const auto of_retain = retain.back(at, gradient * (old - news.y));
  const auto of_news = news.back(at, gradient * (at.number(1) - retain.y));
  const auto of_reset = reset.back(at, of_news * tape[3]);
  give_sum_gradients(at,
                     std::array{of_retain, of_reset, at.is_active ? of_news * reset.y : of_news});
  write_gates(at, at.p.input_gradients, at.time, std::array{of_retain, of_reset, of_news});
  carry_hidden(at, gradient, gradient * retain.y);
}

template <class At>
void unstep_gru_candidate(At& at) {
  const CellProblem& p = at.p;
  const auto old = at.read(p.hidden, at.state(at.before));
  const auto tape = read_gates<3>(at, p.tape);
  const Gate<At> retain(at, 0, tape[0]);
  const Gate<At> news(at, 1, tape[2]);
  const auto gradient = recall_hidden_gradient(at) + at.template sums<1>()[0];
  give_sum_gradients(at, std::array{retain.back(at, gradient * (old - news.y)), at.number(0),
                                    news.back(at, gradient * (at.number(1) - retain.y))});
  carry_hidden(at, gradient, gradient * retain.y);
}

template <class At>
void unstep_gru_reset(At& at) {
  const CellProblem& p = at.p;
  if (!at.is_active) return;
  const Gate<At> reset(at, 0, at.read(p.tape, at.gate(at.time, 1, 3)));
  const auto gradient = at.template sums<1>()[0];
  at.write(p.sum_gradients, at.gate(at.before, 1, 3),
           reset.back(at, gradient * at.read(p.hidden, at.state(at.before))));
  at.write_wide(p.hidden_carry, at.state(0),
                at.read_wide(p.hidden_carry, at.state(0)) + gradient * reset.y);
}

/// `IsWholeStep` leaves out the phases of cells that have two.
template <bool IsWholeStep, class At>
void run_phase(Phase phase, At& at) {
  switch (phase) {
    case Phase::plain: return step_plain(at);
    case Phase::lstm: return step_lstm(at);
    case Phase::gru: return step_gru(at);
    case Phase::plain_back: return unstep_plain(at);
    case Phase::lstm_back: return unstep_lstm(at);
    case Phase::gru_back: return unstep_gru(at);
    default: break;
  }
  if constexpr (!IsWholeStep) {
    switch (phase) {
      case Phase::project: return give_hidden(at, recall_hidden(at), at.template sums<1>()[0]);
      case Phase::gru_gates: return step_gru_gates(at);
      case Phase::gru_candidate: return step_gru_candidate(at);
      case Phase::project_back: return unstep_projection(at);
      case Phase::gru_candidate_back: return unstep_gru_candidate(at);
      default: return unstep_gru_reset(at);
    }
  }
}
