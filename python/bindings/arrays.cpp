#include "arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_API_VERSION
#include <numpy/ndarrayobject.h>

#include <algorithm>
#include <array>

#include "syclone/error.hpp"

namespace syclone::python {
namespace {

namespace nb = nanobind;

/// Bytes that are not UTF-8 pass through a `str` unharmed.
constexpr const char* keep_bytes = "surrogateescape";

using NumpyType = std::pair<DType, int>;
constexpr auto numpy_types = std::to_array<NumpyType>({
    {DType::float32, NPY_FLOAT32},
    {DType::int64, NPY_INT64},
    {DType::float64, NPY_FLOAT64},
    {DType::float16, NPY_FLOAT16},
    {DType::int32, NPY_INT32},
    {DType::int16, NPY_INT16},
    {DType::int8, NPY_INT8},
    {DType::uint64, NPY_UINT64},
    {DType::uint32, NPY_UINT32},
    {DType::uint16, NPY_UINT16},
    {DType::uint8, NPY_UINT8},
    {DType::boolean, NPY_BOOL},
    {DType::complex64, NPY_COMPLEX64},
    {DType::complex128, NPY_COMPLEX128},
});

nb::object adopt(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object to_object_array(const Tensor& tensor) {
  const nb::object array = adopt(PyArray_SimpleNew(static_cast<int>(tensor.shape().size()),
                                                   tensor.shape().data(), NPY_OBJECT));
  auto* to = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string& text : tensor.strings())
    *to++ = adopt(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), keep_bytes)).release().ptr();
  return array;
}

nb::object to_dicts(const Map& map) {
  const auto listed = [](const Tensor& tensor) {
    return adopt(PyArray_ToList(as_array(to_numpy(tensor))));
  };
  const auto keys = nb::borrow<nb::list>(listed(map.keys));
  const auto zip = [&](nb::handle values) {
    nb::dict entries;
    for (Py_ssize_t index = 0; const nb::handle key : keys)
      entries[key] = nb::handle(PyList_GetItem(values.ptr(), index++));
    return entries;
  };
  const auto values = nb::borrow<nb::list>(listed(map.values));
  if (map.values.shape().size() == 1) return zip(values);
  nb::list maps;
  for (const nb::handle row : values) maps.append(zip(row));
  return maps;
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

std::optional<Tensor> borrow_array(nb::handle object) {
  if (!PyArray_CheckExact(object.ptr())) return std::nullopt;
  PyArrayObject* array = as_array(object);
  const auto* type = std::ranges::find(numpy_types, PyArray_TYPE(array), &NumpyType::second);
  if (type == numpy_types.end() || !PyArray_ISBEHAVED_RO(array) ||
      reinterpret_cast<std::uintptr_t>(PyArray_DATA(array)) % size_of(type->first) != 0 ||
      !PyArray_IS_C_CONTIGUOUS(array) ||
      PyArray_SIZE(array) > std::numeric_limits<std::int32_t>::max())
    return std::nullopt;
  return Tensor::borrow(PyArray_DATA(array), type->first,
                        {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)});
}

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return to_object_array(tensor);
  if (tensor.device() != DeviceId{}) throw InputError("the tensor is not on the host");
  const int size = size_of(tensor.dtype());
  const auto* own = std::ranges::find(numpy_types, tensor.dtype(), &NumpyType::first);
  const int type = own != numpy_types.end() ? own->second : size == 1 ? NPY_UINT8 : NPY_UINT16;
  Strides strides = tensor.strides();
  for (std::int64_t& stride : strides) stride *= size;
  const nb::object array =
      adopt(PyArray_New(&PyArray_Type, static_cast<int>(strides.size()), tensor.shape().data(),
                        type, strides.data(), tensor.data(), 0, NPY_ARRAY_WRITEABLE, nullptr));
  nb::capsule owner(new Tensor(tensor),
                    [](void* self) noexcept { delete static_cast<Tensor*>(self); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

nb::object to_python(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return to_numpy(*tensor);
  if (const auto* map = std::get_if<Map>(&datum)) return to_dicts(*map);
  if (std::holds_alternative<std::monostate>(datum)) return nb::none();
  nb::list arrays;
  for (const Tensor& item : tensors_in(datum)) arrays.append(to_numpy(item));
  return arrays;
}

Tensor from_texts(const nb::list& items, Shape shape) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const nb::handle item : items) {
    const nb::object bytes =
        nb::isinstance<nb::str>(item)
            ? nb::steal(PyUnicode_AsEncodedString(item.ptr(), "utf-8", keep_bytes))
            : nb::borrow(item);
    if (!bytes) PyErr_Clear();
    if (!bytes || !nb::isinstance<nb::bytes>(bytes))
      throw InputError(std::string("its objects must be strings, but one is ") +
                       nb::repr(item).c_str());
    texts.emplace_back(PyBytes_AsString(bytes.ptr()), PyBytes_Size(bytes.ptr()));
  }
  return Tensor::of_strings(std::move(texts), std::move(shape));
}

}  // namespace syclone::python
