// Preparing features: scaling, imputing and encoding.
#include <cmath>

#include "onnx/operators/ml/attributes.hpp"
#include "ops/elementwise/expect.hpp"
#include "ops/elementwise/quantized.hpp"
#include "ops/ml/lookup.hpp"

namespace syclone::ops {
namespace {

/// A list with one entry, or one for each feature of `x`.
Value per_feature(const Call& call, Value x, const std::string& name) {
  const Value list = cast(list_attribute(call, {name}), x.dtype());
  if (list.shape()[0] == 1) return as_scalar(list);
  require(x.rank() > 0 && !differ(x.shape().back(), list.shape()[0]), name, " has ",
          list.shape()[0], " entries, but the input has the shape ", x.shape());
  return list;
}

Value define_scaler(const Call& call) {
  Value x = widen(call[0]);
  if (find_list(call, {"offset"})) x = x - per_feature(call, x, "offset");
  if (find_list(call, {"scale"})) x = x * per_feature(call, x, "scale");
  return as_float(x);
}

Value define_imputer(const Call& call) {
  const Value x = call[0];
  if (!is_float(x.dtype())) {
    const Value missing = as_scalar(call.graph.integers({call.integer("replaced_value_int64", 0)}));
    return select(equal(cast(x, DType::int64), missing),
                  per_feature(call, x, "imputed_value_int64s"), x);
  }
  const float missing = call.get("replaced_value_float", 0.0F);
  return select(std::isnan(missing) ? apply(Fn::not_equal, {x, x}) : equal(x, like(x, missing)),
                per_feature(call, x, "imputed_value_floats"), x);
}

Value define_binarizer(const Call& call) {
  const Value x = widen(call[0]);
  return cast(less(like(x, call.get("threshold", 0.0F)), x), call[0].dtype());
}

/// A row whose norm is zero stays as it is.
Value define_normalizer(const Call& call) {
  const Value x = widen(feature_rows(call));
  const std::string kind = choice(call, "norm", {"MAX", "L1", "L2"});
  const Value norm = kind == "L2"   ? apply(Fn::sqrt, {reduce(Fn::add, x * x, {1})})
                     : kind == "L1" ? reduce(Fn::add, apply(Fn::abs, {x}), {1})
                                    : reduce(Fn::maximum, x, {1});
  return reshape_like(as_float(x / select(equal(norm, like(x, 0)), like(x, 1), norm)), call[0]);
}

Value define_array_feature_extractor(const Call& call) {
  require(call[0].rank() > 0, "its input is a scalar");
  const Value picked = take(call[0], flatten(call[1]));
  return picked.rank() == 1 ? unsqueeze(picked, {0}) : picked;
}

/// Each input is cut, or filled up with zeros, to its width.
Value define_feature_vectorizer(const Call& call) {
  const auto& widths = call.get<Shape>("inputdimensions");
  require(widths.size() == call.inputs.size() && std::ranges::min(widths) >= 0,
          "inputdimensions is ", widths, ": expected a width for each input");
  Values parts;
  for (const std::int64_t width : widths) {
    const Value given = raise_rank(as_float(call[parts.size()]), 2);
    const Value x = narrow(merge(given, 1, given.rank()), 1, 0, width);
    parts.push_back(pad_axis(x, 1, 0, call.graph.integers({width}) - extent(x, 1)));
  }
  return join(parts, 1);
}

Value define_one_hot_encoder(const Call& call) {
  const Value categories = list_attribute(call, {"cats_strings", "cats_int64s"});
  const Value x = call[0].dtype() == DType::string ? call[0] : cast(call[0], DType::int64);
  const Value all = iota(extent(categories, 0));
  Value positions = find_among(x, categories);
  if (!call.flag("zeros", true)) {
    // A gather fails the run for a position that is past the end.
    const std::string origin = call.graph.origin();
    call.graph.set_origin(origin + ": a value is none of its categories");
    positions = gather(all, positions, 0);
    call.graph.set_origin(origin);
  }
  return as_float(equal(unsqueeze(positions, {-1}), all));
}

/// The value of each element's key. `fallback` is a vector of one.
Value map_keys(Value x, Value keys, Value values, Value fallback) {
  require(keys.shape() == values.shape(), "it has ", keys.shape()[0], " keys and ",
          values.shape()[0], " values");
  require(fallback.dtype() == values.dtype() && fallback.shape()[0] == 1, "its default is ",
          fallback.dtype(), fallback.shape(), ": expected one ", values.dtype());
  const DType stored = values.dtype() == DType::string ? DType::int64 : values.dtype();
  const Value table = join({reinterpret(values, stored), reinterpret(fallback, stored)}, 0);
  return reinterpret(gather(table, find_among(x, keys), 0), values.dtype());
}

Value default_for(const Call& call, DType type) {
  if (call.has("default_tensor")) return flatten(call.constant(call.get<Tensor>("default_tensor")));
  if (type == DType::string)
    return call.constant(
        vector_of<std::string>({call.get<std::string>("default_string", "_Unused")}));
  return cast(is_float(type) ? call.constant(vector_of<float>({call.get("default_float", -0.0F)}))
                             : call.graph.integers({call.integer("default_int64", -1)}),
              type);
}

/// Maps strings to their numbers, and numbers to their strings.
Value map_either_way(const Call& call, Value texts, Value numbers) {
  return call[0].dtype() == DType::string
             ? map_keys(call[0], texts, numbers, default_for(call, DType::int64))
             : map_keys(call[0], numbers, texts, default_for(call, DType::string));
}

Value define_category_mapper(const Call& call) {
  return map_either_way(call, list_attribute(call, {"cats_strings"}),
                        list_attribute(call, {"cats_int64s"}));
}

Value define_label_encoder(const Call& call) {
  if (call.opset < 2) {
    const Value texts = list_attribute(call, {"classes_strings"});
    return map_either_way(call, texts, call.graph.integers(all_axes(texts.shape()[0].value())));
  }
  const auto list = [&](const std::string& name) {
    return list_attribute(
        call, {name + "_tensor", name + "_strings", name + "_int64s", name + "_floats"});
  };
  const Value values = list("values");
  return map_keys(call[0], list("keys"), values, default_for(call, values.dtype()));
}

/// Only the values are computed. The model's output has the keys.
Value define_zip_map(const Call& call) {
  const Value labels = list_attribute(call, {"classlabels_strings", "classlabels_int64s"});
  const Value x = feature_rows(call);
  return expect(x, equal(extent(x, 1), extent(labels, 0)),
                concat("its input needs a column for each of ", labels.shape()[0], " labels"));
}

[[maybe_unused]] const bool has_feature_operators = ir::register_operators({
    {"ai.onnx.ml.ArrayFeatureExtractor", define_array_feature_extractor},
    {"ai.onnx.ml.Binarizer", define_binarizer},
    {"ai.onnx.ml.CategoryMapper", define_category_mapper},
    {"ai.onnx.ml.FeatureVectorizer", define_feature_vectorizer},
    {"ai.onnx.ml.Imputer", define_imputer},
    {"ai.onnx.ml.LabelEncoder", define_label_encoder},
    {"ai.onnx.ml.Normalizer", define_normalizer},
    {"ai.onnx.ml.OneHotEncoder", define_one_hot_encoder},
    {"ai.onnx.ml.Scaler", define_scaler},
    {"ai.onnx.ml.ZipMap", define_zip_map},
});

}  // namespace
}  // namespace syclone::ops
