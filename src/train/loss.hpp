#pragma once

#include <cstdint>
#include <optional>

#include "ir/graph.hpp"
#include "syclone/trainer.hpp"

namespace syclone::train {

/// Scalars in float32, or in float64 for a model of that type.
struct Measures {
  ir::Value loss;     ///< The mean of some terms.
  ir::Value count;    ///< Of those terms.
  ir::Value correct;  ///< How many of them were predicted, if that has a meaning.
};

/// What errors call the nodes of a loss that takes labels.
inline constexpr std::string_view labels_origin = "the labels";

class Loss {
 public:
  /// Throws `Error` unless the options fit the model's outputs.
  Loss(const ir::Graph& model, const TrainerOptions& options);

  /// What a graph of the loss depends on.
  struct Labelling {
    auto operator<=>(const Labelling&) const = default;

    DType dtype = DType::float32;
    std::int64_t rank = -1;  ///< -1 for no labels.
    std::int64_t class_axis = 0;
  };

  [[nodiscard]] Labelling fit(const std::optional<Tensor>& labels) const;
  [[nodiscard]] std::size_t output() const { return output_; }

  /// How many classes the output has, if that is known without labels.
  [[nodiscard]] std::optional<std::int64_t> classes() const;
  [[nodiscard]] bool takes_labels() const { return kind_ != Kind::own; }
  [[nodiscard]] bool has_accuracy() const {
    return kind_ == Kind::classes || kind_ == Kind::binary;
  }

  /// In how many chunks of rows a vocabulary's logits stay below about so many at once.
  [[nodiscard]] int count_chunks(const Tensor& labels, std::int64_t max_logits) const;

  /// `samples` is the size of the batch, which weighs a loss that the model has averaged itself.
  [[nodiscard]] Measures build(ir::Value output, ir::Value labels, const Labelling& labelling,
                               ir::Value samples, int chunks) const;

 private:
  enum class Kind : std::uint8_t { classes, squares, binary, own };

  [[nodiscard]] std::int64_t find_class_axis(const Tensor& labels) const;

  Kind kind_ = Kind::own;
  std::size_t output_ = 0;
  ir::Dims shape_;
  std::optional<std::int64_t> class_axis_;
};

}  // namespace syclone::train
