#include "onnx/operators/ml/attributes.hpp"

#include "core/scalar.hpp"
#include "ops/elementwise/quantized.hpp"

namespace syclone::ops {

std::optional<Tensor> find_list(const Call& call, std::initializer_list<std::string> names) {
  const auto as_tensor = []<class T>(const T& value) -> Tensor {
    if constexpr (std::is_same_v<T, Tensor>) {
      require(value.shape().size() == 1, "expected a vector, but got the shape ", value.shape());
      return value;
    } else if constexpr (std::is_class_v<T> && !std::is_same_v<T, std::string>) {
      return vector_of(value);
    } else {
      return vector_of<T>({value});
    }
  };
  for (const std::string& name : names) {
    if (!call.has(name)) continue;
    Tensor list = blaming(name, [&] { return std::visit(as_tensor, call.attributes.at(name)); });
    if (list.size() > 0) return list;
  }
  return std::nullopt;
}

Value list_attribute(const Call& call, std::initializer_list<std::string> names) {
  const std::optional<Tensor> list = find_list(call, names);
  if (!list) fail("it needs one of the attributes ", names);
  return call.constant(*list);
}

std::vector<double> numbers_in(const Call& call, const std::string& name) {
  const Tensor list = find_list(call, {name, name + "_as_tensor"}).value_or(Tensor());
  require(list.dtype() != DType::string && !is_coded(list.dtype()), name, " is ", list.dtype(),
          ": expected numbers");
  std::vector<double> numbers(list.size());
  for (std::int64_t index = 0; double& number : numbers)
    number = Source{list.data(), list.dtype()}.load<double>(index++);
  return numbers;
}

Value matrix_attribute(const Call& call, const std::string& name, std::int64_t rows) {
  const Value list = list_attribute(call, {name});
  const std::int64_t size = list.shape()[0].value();
  require(rows > 0 && size % rows == 0, name, " has ", size, " numbers, which do not make ", rows,
          " rows");
  return reshape_to(list, {rows, size / rows});
}

Value feature_rows(const Call& call) {
  require(call[0].rank() == 1 || call[0].rank() == 2, "its input has the shape ", call[0].shape(),
          ": expected a row of features, or a matrix of rows");
  return raise_rank(call[0], 2);
}

Value take(Value items, Value positions) {
  if (items.dtype() != DType::string) return gather(items, positions, -1);
  return reinterpret(gather(reinterpret(items, DType::int64), positions, -1), DType::string);
}

}  // namespace syclone::ops
