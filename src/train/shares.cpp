#include "train/shares.hpp"

#include <algorithm>
#include <cctype>

#include "core/checksum.hpp"

namespace syclone::train {
namespace {

bool names_batch(const ir::Dim& size) {
  std::string name = to_string(size);
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return name.find("batch") != std::string::npos || name == "n" || name == "b";
}

Tensor take_share(const Tensor& tensor, std::int64_t axis, int rank, int ranks) {
  const auto start = [&](std::int64_t index) {
    return ceil_div<std::int64_t>(tensor.shape()[axis] * index, ranks);
  };
  const Layout part = Layout{tensor.shape(), tensor.strides()}.sliced(
      axis, start(rank), start(rank + 1) - start(rank));
  const std::int64_t offset = part.size() == 0 ? 0 : part.offset * size_of(tensor.dtype());
  return {{std::make_shared<Tensor>(tensor), tensor.data<std::byte>() + offset},
          tensor.dtype(),
          part.shape,
          tensor.device(),
          part.strides};
}

}  // namespace

std::vector<std::optional<std::int64_t>> find_batch_axes(const ir::Graph& model) {
  const auto shape_of = [&](const ir::Port& input) -> const ir::Dims& {
    return model[input.node].type.shape;
  };
  const auto is_open = [](const ir::Dim& size) { return !size.is_constant(); };
  const auto any_has = [&](const auto& holds) {
    return std::ranges::any_of(model.inputs(), [&](const ir::Port& input) {
      return std::ranges::any_of(shape_of(input), holds);
    });
  };
  const bool is_named = any_has(names_batch);
  const bool first_is_open = std::ranges::any_of(model.inputs(), [&](const ir::Port& input) {
    return !shape_of(input).empty() && is_open(shape_of(input).front());
  });
  std::vector<std::optional<std::int64_t>> axes;
  for (const ir::Port& input : model.inputs()) {
    const ir::Dims& shape = shape_of(input);
    const std::int64_t named = std::ranges::find_if(shape, names_batch) - shape.begin();
    // Beside an open batch, an input of a fixed size is the same for all samples.
    const bool has_first =
        !shape.empty() && (is_open(shape.front()) || !(is_named || first_is_open));
    axes.push_back(named < std::ssize(shape) ? std::optional(named)
                   : has_first               ? std::optional<std::int64_t>(0)
                                             : std::nullopt);
  }
  return axes;
}

std::uint64_t fingerprint(const std::vector<Tensor>& batch, int rank) {
  Checksum checksum;
  for (const Tensor& tensor : batch) {
    if (tensor.device() != DeviceId{}) return rank;
    checksum.add_field(text(tensor.shape()));
    checksum.add(bytes_of(tensor.is_dense() ? tensor : copy_to(tensor, {})));
  }
  return checksum.value();
}

void divide_batch(const ir::Graph& model, std::size_t output,
                  const std::vector<std::optional<std::int64_t>>& batch_axes, const Ranks& ranks,
                  std::vector<Tensor>& batch) {
  std::optional<ir::Dim> symbol;
  std::int64_t samples = 0;
  const auto divide = [&](Tensor& tensor, std::int64_t axis, const std::string& name) {
    require(axis < std::ssize(tensor.shape()) && tensor.shape()[axis] == samples,
            "the ranks cannot divide ", name, " of shape ", tensor.shape(), ": expected ", samples,
            " samples along axis ", axis);
    tensor = take_share(tensor, axis, ranks.rank(), ranks.size());
  };
  for (std::size_t index = 0; index < batch_axes.size(); ++index) {
    const auto axis = batch_axes[index];
    const ir::Port& input = model.inputs()[index];
    if (!axis || model[input.node].type.shape[*axis].is_constant()) continue;
    if (!symbol) {
      symbol = model[input.node].type.shape[*axis];
      samples = batch[index].shape()[*axis];
    }
    divide(batch[index], *axis, concat("input '", input.info.name, "'"));
  }
  require(
      symbol.has_value(),
      "the ranks have the same batch, and the model's has a fixed size: give each rank its own");
  if (batch.size() == batch_axes.size()) return;

  // The labels have their samples where the output does.
  const ir::Dims& shape = model[model.outputs()[output].node].type.shape;
  const std::int64_t axis = std::ranges::find(shape, symbol.value()) - shape.begin();
  divide(batch.back(), axis < std::ssize(batch.back().shape()) ? axis : 0, "the labels");
}

}  // namespace syclone::train
