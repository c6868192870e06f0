#include "train/parameters/parameters.hpp"

#include <algorithm>
#include <cctype>
#include <functional>
#include <optional>
#include <tuple>
#include <vector>

#include "core/checksum.hpp"
#include "core/error.hpp"
#include "train/parameters/contents.hpp"

namespace syclone::train {
namespace {

using interchange::Provenance;
using interchange::WeightRole;
using interchange::WeightUse;

/// The words of a name's last part, in lower case and without numbers.
class Words {
 public:
  explicit Words(const std::string& name) {
    for (const unsigned char letter : interchange::leaf_of(name)) {
      if (std::isalpha(letter) != 0) {
        words_.back() += static_cast<char>(std::tolower(letter));
      } else if (!words_.back().empty()) {
        words_.emplace_back();
      }
    }
    if (words_.size() > 1 && words_.back().empty()) words_.pop_back();
  }

  /// By its last word, as `mask_token` is learned. So is `log_std`.
  [[nodiscard]] bool name_a_constant() const {
    return words_.front() != "log" &&
           is_one_of(
               words_.back(),
               {"mask", "masks",    "mean",   "means",   "std",    "stds", "stddev", "deviation",
                "var",  "variance", "anchor", "anchors", "priors", "grid", "stride", "strides",
                "eps",  "epsilon",  "freq",   "freqs",   "cached", "cos",  "sin"});
  }

  [[nodiscard]] bool name_a_weight() const {
    return is_one_of(words_.back(), {"weight", "weights", "kernel", "gamma", "beta"});
  }

  [[nodiscard]] bool name_a_learned_scalar() const {
    return name_a_weight() || is_one_of(words_.back(), {"bias", "temperature", "temp"}) ||
           words_.front() == "logit" || words_.front() == "log";
  }

  /// Optimisers turn Constant nodes into initializers.
  [[nodiscard]] bool name_a_literal() const {
    return is_one_of(words_.front(), {"const", "constant"});
  }

 private:
  static bool is_one_of(const std::string& word, std::initializer_list<std::string_view> list) {
    return std::ranges::count(list, word) != 0;
  }

  std::vector<std::string> words_{""};
};

/// Of values that are not all equal.
bool looks_computed(const Contents& contents, WeightRole role, bool is_called_weight) {
  if (role >= WeightRole::scale) return false;
  if (contents.is_sinusoidal()) return true;
  if (is_called_weight || (role >= WeightRole::embedding && contents.is_identity())) return false;
  return contents.is_mask() || contents.is_geometric() ||
         (role <= WeightRole::term && contents.is_regular());
}

/// Whether `b` holds the elements of `a`, and if so, whether as its transpose.
std::optional<bool> compare(const Tensor& a, const Tensor& b) {
  if (a.shape() == b.shape() && bytes_of(a) == bytes_of(b)) return false;
  if (a.shape().size() != 2 || b.shape() != Shape{a.shape()[1], a.shape()[0]}) return std::nullopt;
  const std::int64_t width = size_of(a.dtype());
  const std::int64_t columns = a.shape()[1];
  for (std::int64_t index = 0; index < a.size(); ++index) {
    const std::int64_t turned = index % columns * a.shape()[0] + index / columns;
    if (bytes_of(a).substr(index * width, width) != bytes_of(b).substr(turned * width, width))
      return std::nullopt;
  }
  return true;
}

}  // namespace

bool is_parameter(const std::string& name, const WeightUse& use, const ir::StoredTensor& tensor) {
  if (element_count(tensor.shape()) == 0 || use.provenance == Provenance::constant) return false;
  if (use.provenance == Provenance::parameter) return true;
  const Contents contents(tensor.get());
  if (use.role == WeightRole::setting || contents.hides_scores()) return false;
  const std::optional<double> uniform = contents.uniform_value();
  if (use.provenance == Provenance::derived)
    return uniform || use.role > WeightRole::term || !contents.is_mask();

  const Words words(name);
  if (words.name_a_constant()) return false;
  if (use.role > WeightRole::term)
    return uniform || !looks_computed(contents, use.role, words.name_a_weight());
  if (tensor.shape().empty())
    return use.provenance == Provenance::attribute || words.name_a_learned_scalar();
  if (uniform && words.name_a_literal()) return false;
  if (use.role == WeightRole::input_scaling && !words.name_a_learned_scalar())
    return uniform == 0 || uniform == 1;
  return uniform || !looks_computed(contents, use.role, words.name_a_weight());
}

Axes find_expanded_axes(const WeightUse& use, const ir::StoredTensor& tensor) {
  const Shape& shape = tensor.shape();
  if (use.provenance != Provenance::derived || use.role > WeightRole::term || shape.size() < 3)
    return {};
  const Contents contents(tensor.get());
  // Equal values show no axis, but tokens are [batch, tokens, width].
  if (contents.uniform_value())
    return shape[0] > 1 && use.sources.begin()->ends_with("token") ? Axes{0} : Axes{};
  Axes axes = all_axes(std::ssize(shape));
  std::erase_if(axes, [&](auto axis) { return shape[axis] == 1 || !contents.repeats_along(axis); });
  return axes;
}

Ties find_ties(const std::set<std::string>& parameters, const interchange::WeightUses& uses,
               const interchange::Initializers& initializers) {
  const auto is_folded = [&](const std::string& name) {
    const Provenance provenance = uses.weights.at(name).provenance;
    return provenance == Provenance::derived ||
           (provenance == Provenance::unknown && interchange::is_generated(name));
  };
  std::vector<std::string> names(parameters.begin(), parameters.end());
  std::ranges::stable_partition(names, std::not_fn(is_folded));

  // A transpose keeps the first and the last element.
  std::map<std::tuple<DType, std::int64_t, std::string>, std::vector<std::string>> originals;
  Ties ties;
  for (const std::string& name : names) {
    const Tensor tensor = initializers.at(name).get();
    const std::string_view bytes = bytes_of(tensor);
    const std::size_t width = size_of(tensor.dtype());
    std::vector<std::string>& alike =
        originals[{tensor.dtype(), tensor.size(),
                   concat(bytes.substr(0, width), bytes.substr(bytes.size() - width))}];
    const std::set<std::string>& sources = uses.weights.at(name).sources;
    // Without notes, only a transpose shows a tie, and only of values that were drawn.
    const Contents contents(tensor);
    const bool can_be_copy =
        is_folded(name) && (!sources.empty() || !(contents.uniform_value() || contents.is_mask()));
    for (const std::string& original : alike) {
      if (!can_be_copy || uses.weights.at(original).sources != sources) continue;
      const std::optional<bool> is_transposed = compare(initializers.at(original).get(), tensor);
      if (is_transposed && (*is_transposed || !sources.empty())) {
        ties.emplace(name, Tie{original, *is_transposed});
        break;
      }
    }
    if (!ties.contains(name)) alike.push_back(name);
  }
  return ties;
}

}  // namespace syclone::train
