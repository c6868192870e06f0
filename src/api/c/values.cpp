#include "api/c/border.hpp"
#include "core/dtype.hpp"
#include "core/shape.hpp"
#include "syclone/dlpack.hpp"

using namespace syclone;
using namespace syclone::c;

namespace {

Shape given_shape(const std::int64_t* sizes, std::size_t rank) {
  require<InputError>(rank <= max_rank, "the rank ", rank, " is past the limit of ", max_rank);
  const auto list = given_list(sizes, rank, "shape");
  failing_as(ErrorKind::input, [&] { element_count(list); });
  return {list.begin(), list.end()};
}

std::size_t count_items(const Datum& datum) {
  if (const auto* sequence = std::get_if<Sequence>(&datum)) return sequence->size();
  return std::holds_alternative<Map>(datum) ? 2 : 0;
}

}  // namespace

SycloneStatus syclone_tensor_borrow(void* data, int32_t dtype, const int64_t* shape, size_t rank,
                                    SycloneValue** tensor) {
  return create(tensor, [&] {
    require<InputError>(dtype != SYCLONE_STRING, "strings need syclone_tensor_of_strings");
    const DType type = failing_as(ErrorKind::input, [&] { return dtype_from_onnx(dtype); });
    return Tensor::borrow(data, type, given_shape(shape, rank));
  });
}

SycloneStatus syclone_tensor_of_strings(const char* const* texts, const size_t* sizes,
                                        const int64_t* shape, size_t rank, SycloneValue** tensor) {
  return create(tensor, [&] {
    const Shape extents = given_shape(shape, rank);
    std::vector<std::string> copies;
    for (const char* text : given_list(texts, element_count(extents), "texts"))
      copies.push_back(sizes == nullptr ? given_text(text, "texts")
                                        : std::string(&given(text, "texts"), *sizes++));
    return Tensor::of_strings(std::move(copies), extents);
  });
}

SycloneStatus syclone_tensor_string(const SycloneValue* tensor, size_t index, const char** text,
                                    size_t* size) {
  return guarded([&] {
    const std::span<const std::string> texts = given_tensor(tensor, "tensor").strings();
    require<InputError>(index < texts.size(), "the tensor has no element ", index);
    given(text, "text") = texts[index].c_str();
    if (size != nullptr) *size = texts[index].size();
  });
}

SycloneStatus syclone_tensor_from_dlpack(DLManagedTensorVersioned* managed, SycloneValue** tensor) {
  return guarded([&] {
    const Tensor view = from_dlpack(&given(managed, "managed"));
    SycloneValue*& result = given(tensor, "tensor");
    result = new SycloneValue{view};
  });
}

SycloneStatus syclone_tensor_to_dlpack(const SycloneValue* tensor,
                                       DLManagedTensorVersioned** managed) {
  return guarded([&] {
    DLManagedTensorVersioned*& result = given(managed, "managed");
    result = to_dlpack<DLManagedTensorVersioned>(given_tensor(tensor, "tensor"));
  });
}

SycloneStatus syclone_tensor_copy(const SycloneValue* tensor, const char* device,
                                  SycloneValue** copy) {
  return create(copy, [&] {
    return copy_to(given_tensor(tensor, "tensor"), find_device(given_text(device, "device")).id);
  });
}

SycloneStatus syclone_sequence_create(const SycloneValue* const* tensors, size_t count,
                                      SycloneValue** sequence) {
  return create(sequence, [&] {
    Sequence items;
    for (const SycloneValue* item : given_list(tensors, count, "tensors"))
      items.push_back(given_tensor(item, "tensors"));
    return items;
  });
}

SycloneStatus syclone_map_create(const SycloneValue* keys, const SycloneValue* values,
                                 SycloneValue** map) {
  return create(map,
                [&] { return Map{given_tensor(keys, "keys"), given_tensor(values, "values")}; });
}

SycloneStatus syclone_value_info(const SycloneValue* value, SycloneValueInfo* info) {
  static_assert(std::is_same_v<std::variant_alternative_t<SYCLONE_MAP, Datum>, Map>);
  return guarded([&] {
    const Datum& datum = given(value, "value").datum;
    SycloneValueInfo found{.kind = static_cast<SycloneKind>(datum.index()),
                           .count = count_items(datum)};
    if (const auto* tensor = std::get_if<Tensor>(&datum)) {
      const bool is_plain =
          tensor->device() == DeviceId{} && tensor->is_dense() && tensor->dtype() != DType::string;
      found.dtype = static_cast<int>(tensor->dtype());
      found.rank = tensor->shape().size();
      found.shape = tensor->shape().data();
      found.count = tensor->size();
      found.data = is_plain ? tensor->data() : nullptr;
    }
    given(info, "info") = found;
  });
}

SycloneStatus syclone_value_item(const SycloneValue* value, size_t index, SycloneValue** item) {
  return create(item, [&] {
    const Datum& datum = given(value, "value").datum;
    const auto* map = std::get_if<Map>(&datum);
    require<InputError>(index < count_items(datum), "the value has no item ", index);
    return map == nullptr ? std::get<Sequence>(datum)[index] : index == 0 ? map->keys : map->values;
  });
}

void syclone_value_destroy(SycloneValue* value) { delete value; }
