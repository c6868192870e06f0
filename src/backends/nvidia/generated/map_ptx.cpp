// Writes straight-line code, with a new register for each value. The driver's compiler drops the
// moves between them, and the unused halves of words.
#define FMT_HEADER_ONLY  // Leaves no library to carry.
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <string_view>
#include <vector>

#include "backends/nvidia/generated/map.hpp"
#include "backends/nvidia/generated/routines.hpp"
#include "core/memory.hpp"

namespace syclone::cuda {
namespace {

using Register = std::string;
using Registers = std::vector<Register>;  ///< One for each of a work-item's elements.

/// Each routine's body, as a block that can stand anywhere. The driver would not inline a call.
std::vector<std::string> extract_routines() {
  const std::string_view library = routines_ptx();
  std::vector<std::string> blocks;
  for (int number = 0; number < Routine::count; ++number) {
    const std::size_t start =
        library.find("\n{", library.find(fmt::format("syclone_routine_{:02x}(", number)));
    const std::string_view body = library.substr(start, library.find("\n}", start) - start);
    blocks.push_back(absl::StrReplaceAll(body, {{"\tret;", "bra done;"}}) + "\ndone:\n}\n");
  }
  return blocks;
}

/// The tables that routines read.
std::string_view routine_tables() {
  const std::string_view library = routines_ptx();
  const std::size_t start = library.find('\n', library.find(".address_size"));
  return library.substr(start, library.find(".visible .func") - start);
}

template <std::size_t Size>
int position_of(const std::array<DType, Size>& types, DType type) {
  return static_cast<int>(std::ranges::find(types, type) - types.begin());
}

class KernelWriter {
 public:
  explicit KernelWriter(const MapKey& key) : key_(key) {}

  std::string write(const std::string& name, bool awaits_inputs) {
    locate_runs();
    if (awaits_inputs) line("griddepcontrol.wait; griddepcontrol.launch_dependents");
    std::array<Registers, Program::max_inputs> inputs;
    for (const MapKey::Step& step : std::span(key_.steps).first(key_.length)) {
      if (step.from == Program::From::input && inputs.at(step.index).empty())
        inputs.at(step.index) = load(step.index);
    }
    store(compute(inputs));
    return fmt::format(
        ".visible .entry {}(.param .align 8 .b8 problem[{}]) .maxntid {} {{\n"
        ".reg .b32 %r<{count}>; .reg .b64 %a, %b, %d<{count}>; .reg .pred "
        "%p<{count}>;\n{body}ret;\n}}\n",
        name, sizeof(MapProblem), MapKey::group_size, fmt::arg("count", registers_),
        fmt::arg("body", body_));
  }

 private:
  template <class... Parts>
  void line(fmt::format_string<Parts...> format, Parts&&... parts) {
    body_ += fmt::format(format, std::forward<Parts>(parts)...) + ";\n";
  }

  /// `kind` is r for 32 bits, d for 64, and p for a predicate.
  Register fresh(char kind) { return fmt::format("%{}{}", kind, registers_++); }

  template <class... Operands>
  Register make(char kind, std::string_view instruction, const Operands&... operands) {
    Register result = fresh(kind);
    line("{} {}, {}", instruction, result, fmt::join(std::tie(operands...), ", "));
    return result;
  }

  Register parameter(char kind, std::size_t offset) {
    return make(kind, kind == 'r' ? "ld.param.b32" : "ld.param.b64",
                fmt::format("[problem+{}]", offset));
  }

  Register call(int routine, const Register& a, const Register& b) {
    routine += position_of(Routine::arithmetics, key_.arithmetic) * Routine::per_arithmetic;
    static const std::vector<std::string> blocks = extract_routines();
    line("mov.b64 %a, {}; mov.b64 %b, {}", a, b);
    body_ += blocks.at(routine);
    return make('d', "mov.b64", "%a");
  }

  /// Between a work-item's runs lie its neighbours'. Past the end, the last run of all stands in.
  void locate_runs() {
    const int gap = MapKey::group_size * key_.width;
    const Register count = parameter('r', offsetof(MapProblem, count));
    const Register last = make('r', "sub.u32", count, key_.width);
    const Register own = make('r', "mul.lo.u32", make('r', "mov.u32", "%tid.x"), key_.width);
    const Register first =
        make('r', "mad.lo.u32", make('r', "mov.u32", "%ctaid.x"), gap * key_.runs, own);
    for (int run = 0; run < key_.runs; ++run) {
      const Register index = make('r', "add.u32", first, run * gap);
      exists_.push_back(make('p', "setp.lt.u32", index, count));
      indices_.push_back(make('r', "min.u32", index, last));
    }
  }

  static std::size_t axis_offset(std::size_t indexer, int axis) {
    return indexer + offsetof(Indexer, axes) + axis * sizeof(Indexer::Axis);
  }

  Register stride(std::size_t indexer, int axis) {
    return parameter('r', axis_offset(indexer, axis) + offsetof(Indexer::Axis, stride));
  }

  /// `Indexer::operator()`, for the indexer at this offset in the argument.
  Register locate(const MapKey::Operand& operand, std::size_t indexer, Register index) {
    Register position = "0";
    for (int axis = 0; axis <= operand.outermost; ++axis) {
      Register along = index;
      if (axis < operand.outermost) {
        // A `Divisor` is its value, its shift and its magic number.
        static_assert(sizeof(Divisor) == 12 && offsetof(Indexer::Axis, extent) == 0);
        const auto field = [&](int word) {
          return parameter('r', axis_offset(indexer, axis) + 4UL * word);
        };
        const Register quotient =
            make('r', "shr.u32", make('r', "mad.hi.u32", index, field(2), index), field(1));
        along = make('r', "sub.u32", index, make('r', "mul.lo.u32", quotient, field(0)));
        index = quotient;
      }
      const bool is_known = axis == 0 && operand.access != MapKey::Access::strided;
      const Register step = !is_known                                  ? stride(indexer, axis)
                            : operand.access == MapKey::Access::vector ? "1"
                                                                       : "0";
      position = make('r', "mad.lo.s32", along, step, position);
    }
    return position;
  }

  Register address(const MapKey::Operand& operand, std::size_t pointer, const Register& position) {
    const Register data = make('d', "cvta.to.global.u64", parameter('d', pointer));
    return make('d', "mad.wide.s32", position, size_of(operand.type), data);
  }

  /// An access of some bytes takes registers of 32 bits.
  struct Vector {
    std::string suffix;
    Registers words;

    [[nodiscard]] std::string list() const { return fmt::format("{{{}}}", fmt::join(words, ", ")); }
  };

  Vector make_vector(int bytes) {
    Vector vector{bytes <= 4 ? fmt::format("u{}", 8 * bytes) : fmt::format("v{}.u32", bytes / 4),
                  {}};
    while (std::ssize(vector.words) * 4 < bytes) vector.words.push_back(fresh('r'));
    return vector;
  }

  /// Appends `count` adjacent elements, converted to the arithmetic.
  void read(DType type, const Register& from, int count, Registers& values) {
    const int size = size_of(type);
    Registers words;
    for (int start = 0; start < count * size; start += vector_bytes) {
      const Vector vector = make_vector(std::min<int>(count * size, vector_bytes));
      line("ld.global.{} {}, [{}+{}]", vector.suffix, vector.list(), from, start);
      words.insert(words.end(), vector.words.begin(), vector.words.end());
    }
    for (int byte = 0; byte < count * size; byte += size) {
      const Register& word = words.at(byte / 4);
      const Register bits =
          size == 8 ? make('d', "mov.b64", fmt::format("{{{}, {}}}", word, words.at(byte / 4 + 1)))
                    : make('d', "cvt.u64.u32", make('r', "shr.u32", word, byte % 4 * 8));
      values.push_back(
          call(Routine::first_load + position_of(Routine::storages, type), bits, bits));
    }
  }

  Registers load(int input) {
    const MapKey::Operand& operand = key_.inputs.at(input);
    const std::size_t start = offsetof(MapProblem, inputs) + input * sizeof(MapProblem::Input);
    const std::size_t indexer = start + offsetof(MapProblem::Input, at);
    const std::size_t pointer =
        start + offsetof(MapProblem::Input, source) + offsetof(Source, data);
    Registers values;
    for (const Register& index : indices_) {
      const Register position = locate(operand, indexer, index);
      const bool is_vector = operand.access == MapKey::Access::vector;
      read(operand.type, address(operand, pointer, position), is_vector ? key_.width : 1, values);
      for (int lane = 1; !is_vector && lane < key_.width; ++lane) {
        if (operand.access == MapKey::Access::broadcast) {
          values.push_back(values.back());
        } else {
          const Register further = make('r', "mad.lo.s32", stride(indexer, 0), lane, position);
          read(operand.type, address(operand, pointer, further), 1, values);
        }
      }
    }
    return values;
  }

  Register constant(int position) {
    if (key_.arithmetic == DType::int64)
      return make('d', "mov.s64", key_.steps.at(position).integer);
    const std::size_t offset = offsetof(MapProblem, program) + offsetof(Program, steps) +
                               position * sizeof(Program::Step) + offsetof(Program::Step, constant);
    const Register bits = make('d', "cvt.u64.u32", parameter('r', offset));
    return call(Routine::first_load + position_of(Routine::storages, DType::float32), bits, bits);
  }

  Registers compute(const std::array<Registers, Program::max_inputs>& inputs) {
    const std::size_t size = std::size_t{1} * key_.runs * key_.width;
    Registers accumulator(size, make('d', "mov.s64", 0));
    std::array<Registers, Program::max_slots> slots;
    for (int position = 0; position < key_.length; ++position) {
      const MapKey::Step& step = key_.steps.at(position);
      Registers operand = step.from == Program::From::input  ? inputs.at(step.index)
                          : step.from == Program::From::slot ? slots.at(step.index)
                          : step.from == Program::From::constant
                              ? Registers(size, constant(position))
                              : accumulator;
      if (step.swapped) std::swap(accumulator, operand);
      const auto routine = static_cast<int>(step.fn);
      for (std::size_t k = 0; k < size; ++k)
        accumulator[k] = call(routine, accumulator[k], operand[k]);
      if (step.save_to >= 0) slots.at(step.save_to) = accumulator;
    }
    if (key_.settles_nans) {
      for (Register& result : accumulator) result = call(Routine::settle, result, result);
    }
    return accumulator;
  }

  void store(const Registers& values) {
    const MapKey::Operand& output = key_.output;
    const int size = size_of(output.type);
    for (auto value = values.begin(); const int run : std::views::iota(0, key_.runs)) {
      const Vector vector = make_vector(key_.width * size);
      for (int byte = 0; byte < key_.width * size; byte += size, ++value) {
        const Register bits = call(
            Routine::first_store + position_of(Routine::storages, output.type), *value, *value);
        const Register& word = vector.words.at(byte / 4);
        if (size == 8) {
          line("mov.b64 {{{}, {}}}, {}", word, vector.words.at(byte / 4 + 1), bits);
        } else if (byte % 4 == 0) {
          line("cvt.u32.u64 {}, {}", word, bits);
        } else {
          line("bfi.b32 {0}, {1}, {0}, {2}, {3}", word, make('r', "cvt.u32.u64", bits),
               byte % 4 * 8, size * 8);
        }
      }
      const Register position = locate(output, offsetof(MapProblem, output_at), indices_.at(run));
      const Register to =
          address(output, offsetof(MapProblem, output) + offsetof(Sink, data), position);
      line("@{} st.global.{} [{}], {}", exists_.at(run), vector.suffix, to, vector.list());
    }
  }

  const MapKey& key_;
  std::string body_;
  int registers_ = 0;
  Registers indices_;  ///< Of each run's first element.
  Registers exists_;
};

}  // namespace

std::string map_kernel_name(std::size_t index) { return fmt::format("generated_map_{}", index); }

std::string write_map_kernels(std::span<const MapKey> keys, bool await_inputs) {
  std::string kernels;
  for (std::size_t index = 0; const MapKey& key : keys)
    kernels += KernelWriter(key).write(map_kernel_name(index++), await_inputs);
  // The oldest driver that is supported reads this version.
  return fmt::format(".version 7.8\n.target sm_{}\n.address_size 64\n{}{}", await_inputs ? 90 : 80,
                     routine_tables(), kernels);
}

}  // namespace syclone::cuda
