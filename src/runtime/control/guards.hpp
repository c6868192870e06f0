// What a region assumes of the values that it reads, and how those values enter its graph.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ir/program.hpp"
#include "runtime/control/values.hpp"

namespace syclone::runtime::control {

/// A size that is built into a region, or else the number of the symbol that stands for it.
struct SizePattern {
  auto operator<=>(const SizePattern&) const = default;

  std::int64_t number;
  bool is_symbol = false;
};

using Pattern = std::vector<SizePattern>;

/// The size that a run gives to each symbol of a region, or -1 if none yet.
using Bindings = std::vector<std::int64_t>;

/// What the graph of a region calls a symbol.
std::string symbol_name(std::int64_t number);

/// How much of a value is built into a region. Each level serves fewer runs than the one before.
enum class Pin : std::uint8_t { nothing, shape, value };

struct Guard {
  enum class Kind : std::uint8_t { absent, sequence, fixed, tensor };

  /// Also binds the symbols that it has.
  [[nodiscard]] bool admits(const RunValue& given, Bindings& bindings,
                            const Placement& placement) const;

  /// Whether it is for the same values as `other`, and builds in no size that `other` leaves open.
  [[nodiscard]] bool generalises(const Guard& other) const;

  /// Whether it waits for a fixed value that no longer exists.
  [[nodiscard]] bool is_stale() const { return kind == Kind::fixed && fixed.expired(); }

  ir::Slot slot;
  Kind kind;
  std::weak_ptr<const Fixed> fixed{};
  DType dtype = DType::float32;
  Pattern shape{};
  std::optional<Pattern> elements{};  ///< Of integers that follow from shapes.
  std::optional<Tensor> value{};      ///< If it is built in.
  bool is_pinned = false;
};

struct HistoryKey {
  auto operator<=>(const HistoryKey&) const = default;

  ir::Slot slot;
  bool of_elements;  ///< Else of the shape.
  std::size_t length;
};

/// The patterns that the regions at one site were last compiled for.
using History = std::map<HistoryKey, Pattern>;

/// Brings the values of a run into a graph, and writes the guards under which that graph serves
/// other runs.
///
/// A size is built in until it is expected or seen to vary. Sizes share a symbol as long as they
/// have always been equal, since passes rely on that to recognise such things as attention.
class Importer {
 public:
  /// Unless it `heeds_expected`, only sizes that were seen to vary get symbols.
  Importer(ir::Graph& graph, const History& history, bool heeds_expected,
           const Placement& placement)
      : graph_(graph), history_(history), heeds_expected_(heeds_expected), placement_(placement) {}

  /// A sequence comes in without its tensors.
  ir::Traced import(ir::Slot slot, const RunValue& given, Pin pin);

  /// The slot that an input of the graph stands for.
  [[nodiscard]] ir::Slot slot_of(const ir::Input& input) const { return inputs_[input.position]; }

  /// A type of the graph, in terms of the sizes of the program's inputs.
  [[nodiscard]] std::shared_ptr<const ir::Type> expected(ir::Type type) const;

  [[nodiscard]] std::size_t symbol_count() const { return symbols_.size(); }

  std::vector<Guard> guards;  ///< One for each import, in order.
  History seen;               ///< What to add to the history.

 private:
  ir::Value import_tensor(const RunValue& given, Pin pin, Guard& guard);
  Pattern generalise(const HistoryKey& key, const Shape& sizes, const ir::Dims* expected);

  ir::Graph& graph_;
  const History& history_;
  bool heeds_expected_;
  const Placement& placement_;
  Fixed::Copies copies_;
  std::vector<ir::Slot> inputs_;

  /// The symbols' numbers, by what a size was before, what is expected of it, and what it is now.
  std::map<std::tuple<SizePattern, std::string, std::int64_t>, std::int64_t> symbols_;
  std::map<std::string, ir::Dim> meanings_;  ///< What each symbol is expected to be.
};

}  // namespace syclone::runtime::control
