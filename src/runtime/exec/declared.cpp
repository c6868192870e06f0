#include "runtime/exec/declared.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "runtime/exec/overlap.hpp"

namespace syclone::runtime {
namespace {

using Extent = decltype(TensorInfo::shape)::value_type;

void check_placement(const Tensor& tensor, DeviceId device, std::string_view kind,
                     const std::string& name) {
  require(tensor.device() == device || tensor.device() == DeviceId{}, kind, " '", name, "' is on ",
          tensor.device(), ", but the session is on ", device);
}

void check_map(const TensorInfo& input, const Map& map) {
  require(map.keys.dtype() == input.key_dtype && map.values.dtype() == input.dtype, "input '",
          input.name, "' maps ", map.keys.dtype(), " to ", map.values.dtype(), ": expected ",
          input.key_dtype.value(), " to ", input.dtype);
  require(map.keys.shape().size() == 1 && map.values.shape() == map.keys.shape(), "input '",
          input.name, "' has keys of the shape ", map.keys.shape(), " and values of the shape ",
          map.values.shape(), ": expected vectors of one length");
}

/// The size of the first axis among the feeds that `matches(extent, axis)`.
template <class Matches>
std::optional<std::int64_t> find_size(const std::vector<TensorInfo>& inputs, const Data& feeds,
                                      const Matches& matches) {
  for (const TensorInfo& input : inputs) {
    const auto feed = feeds.find(input.name);
    const Tensor* tensor = feed == feeds.end() ? nullptr : std::get_if<Tensor>(&feed->second);
    for (std::size_t axis = 0; tensor != nullptr && axis < input.shape.size(); ++axis) {
      if (matches(input.shape[axis], axis)) return tensor->shape()[axis];
    }
  }
  return std::nullopt;
}

}  // namespace

const TensorInfo& find_port(const std::string& name, const std::vector<TensorInfo>& ports,
                            std::string_view kind) {
  const auto found = std::ranges::find(ports, name, &TensorInfo::name);
  if (found != ports.end()) return *found;
  constexpr std::size_t most_listed = 20;
  std::vector<std::string> names;
  for (const TensorInfo& port : ports) names.push_back(concat("'", port.name, "'"));
  if (names.size() > most_listed) {
    names.resize(most_listed);
    names.emplace_back("...");
  }
  fail("the model has no ", kind, " '", name, "': expected one of ", names);
}

void check_shape(const TensorInfo& input, const Shape& shape) {
  const auto fits = [](const Extent& extent, std::int64_t size) {
    return extent.index() != 0 || std::get<0>(extent) == size;
  };
  if (!input.has_shape || std::ranges::equal(input.shape, shape, fits)) return;
  std::vector<std::string> expected;
  for (const Extent& extent : input.shape) {
    expected.push_back(extent == Extent("")
                           ? "?"
                           : std::visit([](const auto& size) { return text(size); }, extent));
  }
  fail("input '", input.name, "' has the shape ", shape, ": expected ", expected);
}

void check_feed(const TensorInfo& input, const Datum& feed, DeviceId device) {
  const bool is_absent = std::holds_alternative<std::monostate>(feed);
  require(!is_absent || input.is_optional, "input '", input.name, "' is missing");
  const auto* map = std::get_if<Map>(&feed);
  require(is_absent || (std::holds_alternative<Sequence>(feed) == input.is_sequence &&
                        (map != nullptr) == input.key_dtype.has_value()),
          "input '", input.name, "' must be a ",
          input.key_dtype     ? "map"
          : input.is_sequence ? "sequence of tensors"
                              : "tensor");
  if (map != nullptr) check_map(input, *map);
  for (const Tensor& tensor : tensors_in(feed)) {
    require(tensor.dtype() == input.dtype, "input '", input.name, "' is ", tensor.dtype(),
            ": expected ", input.dtype);
    check_placement(tensor, device, "input", input.name);
    if (!input.is_sequence) check_shape(input, tensor.shape());
  }
}

void check_out(const Tensors& out, DeviceId device) {
  std::vector<std::string_view> names;
  std::vector<Tensor> tensors;
  for (const auto& [name, given] : out) {
    require(given.is_dense(), "out '", name, "' is not contiguous");
    check_placement(given, device, "out", name);
    names.push_back(name);
    tensors.push_back(given);
  }
  for (const DeviceId place : {DeviceId{}, device}) {
    const std::vector<std::size_t> order = order_by_address(tensors, place);
    for (std::size_t next = 1; next < order.size(); ++next) {
      const auto [first, second] = std::minmax(order[next - 1], order[next]);
      require(!may_overlap(tensors[first], tensors[second]), "out '", names[first],
              "' overlaps out '", names[second], "'");
    }
  }
}

Tensor initial_state(const TensorInfo& input, const std::vector<TensorInfo>& inputs,
                     const Data& feeds) {
  require(input.has_shape && !input.is_sequence, "input '", input.name,
          "' declares no shape, so the state's first run must feed it");
  Shape shape;
  for (const Extent& extent : input.shape) {
    std::optional<std::int64_t> size;
    if (extent.index() == 0) {
      size = std::get<0>(extent);
    } else if (extent != Extent("")) {
      size = find_size(inputs, feeds,
                       [&](const Extent& other, std::size_t) { return other == extent; });
    }
    if (!size && shape.empty() && input.shape.size() > 1) {
      size = find_size(inputs, feeds, [](const Extent& other, std::size_t axis) {
        return axis == 0 && other.index() != 0;
      });
    }
    shape.push_back(size.value_or(0));
  }
  Tensor zeros = Tensor::empty(input.dtype, shape);
  std::fill_n(zeros.data<std::byte>(), zeros.bytes(), std::byte{});
  return zeros;
}

}  // namespace syclone::runtime
