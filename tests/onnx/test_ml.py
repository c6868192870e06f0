"""The operators of ai.onnx.ml other than trees, and maps."""

import numpy as np
import pytest
import scipy.special
from onnx import TensorProto, helper
from onnx.numpy_helper import from_array

import syclone
from networks import Draw, Net, assert_same, oracle

ML = {"domain": "ai.onnx.ml"}
WORDS = np.array([["b", "zebra", ""], ["a", "b", "é"]], object)


def floats(draw, count):
    return draw.array([count]).tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int32"])
def test_features(agree, dtype):
    draw, net = Draw(0), Net()
    x, row = net.input(draw.array([5, 4], dtype)), net.input(draw.array([4], dtype))
    agree(
        net,
        net.Scaler(x, offset=floats(draw, 4), scale=floats(draw, 4), **ML),
        net.Scaler(row, offset=[1.0], scale=[0.5], **ML),
        *(net.Normalizer(x, norm=norm, **ML) for norm in ("MAX", "L1", "L2")),
        net.Normalizer(net.Sub(row, row), norm="L2", **ML),
        net.ArrayFeatureExtractor(x, np.array([[3], [0]]), **ML),
        net.ArrayFeatureExtractor(row, np.array([2, 2, 1]), **ML),
        net.FeatureVectorizer(x, x, inputdimensions=[2, 6], **ML),
    )


def test_imputing_and_binarising(agree):
    net = Net()
    x, codes = net.input(np.float32([[np.nan, 1], [0, np.nan]])), net.input([[-1, 4], [2, -1]])
    filled = net.Imputer(x, imputed_value_floats=[5.0, -6.0], replaced_value_float=np.nan, **ML)
    agree(
        net,
        filled,
        net.Imputer(x, imputed_value_floats=[7.0], **ML),
        net.Imputer(codes, imputed_value_int64s=[8, 9], replaced_value_int64=-1, **ML),
        net.Binarizer(filled, threshold=1.0, **ML),
    )


def test_encoders(agree):
    net = Net(ml_opset=4)
    words, numbers = net.input(WORDS), net.input([[3, -2, 2**40], [0, 3, 5]])
    reals = net.input(np.float32([np.nan, -0.0, 0.5, 2]))
    pairs = {"cats_strings": ["a", "b", ""], "cats_int64s": [2**40, 3, 0]}
    agree(
        net,
        net.CategoryMapper(words, **pairs, **ML),
        net.CategoryMapper(numbers, **pairs, **ML),
        net.LabelEncoder(words, keys_strings=["é", "b"], values_floats=[1.5, 2.5], **ML),
        net.LabelEncoder(
            words, keys_strings=["a"], values_strings=["new"], default_string="?", **ML
        ),
        net.LabelEncoder(reals, keys_floats=[0.5, np.nan, 0], values_int64s=[1, 2, 3], **ML),
        net.LabelEncoder(
            numbers,
            keys_int64s=[5, -2],
            values_tensor=from_array(np.array([0.1, 0.2])),
            default_tensor=from_array(np.array([9.0])),
            **ML,
        ),
        net.OneHotEncoder(words, cats_strings=["b", "é", "c"], **ML),
        net.OneHotEncoder(numbers, cats_int64s=[5, 3], **ML),
        net.ArrayFeatureExtractor(words, np.array([1]), **ML),
    )


def test_an_unknown_category_can_be_an_error(device):
    net = Net()
    y = net.OneHotEncoder(net.input(WORDS[1, :2]), cats_strings=["b", "a"], zeros=0, **ML)
    session = syclone.Session(net.model(y), device)
    assert session.run(None, net.feeds)[0].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(syclone.InputError, match="none of its categories"):
        session.run(None, {"x0": ["a", "c"]})


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_linear_models(agree, transform):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([9, 4]))
    options = {"coefficients": floats(draw, 12), "intercepts": floats(draw, 3), **ML}
    agree(
        net,
        net.LinearRegressor(x, targets=3, post_transform=transform, **options),
        *net.LinearClassifier(
            x, outputs=2, classlabels_strings=list("xyz"), post_transform=transform, **options
        ),
    )


def test_probit_is_the_normal_quantile(device):
    net, chances = Net(), np.float32([0, 1e-4, 0.02, 0.3, 0.5, 0.5001, 0.9, 0.999, 1])[:, None]
    y = net.LinearRegressor(net.input(chances), coefficients=[1.0], post_transform="PROBIT", **ML)
    # Near the ends, 2 p - 1 keeps only three digits of the distance from them.
    assert_same(
        syclone.Session(net.model(y), device).run(None, net.feeds),
        [scipy.special.ndtri(chances)],
        1e-4,
    )


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("sizes", [[3, 2], [2, 1, 3, 2]])
def test_support_vector_machines(agree, kernel, sizes):
    draw, net = Draw(len(sizes)), Net()
    x, total, duels = net.input(draw.array([11, 5])), sum(sizes), len(sizes) * (len(sizes) - 1) // 2
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 3.0],
        "support_vectors": floats(draw, total * 5),
        **ML,
    }
    classifier = shared | {
        "outputs": 2,
        "vectors_per_class": sizes,
        "classlabels_ints": list(range(5, 5 + len(sizes))),
        "coefficients": floats(draw, total * (len(sizes) - 1)),
        "rho": floats(draw, duels),
    }
    regressor = shared | {"n_supports": total, "coefficients": floats(draw, total), "rho": [0.3]}
    agree(
        net,
        *net.SVMClassifier(x, **classifier),
        *net.SVMClassifier(x, prob_a=floats(draw, duels), prob_b=floats(draw, duels), **classifier),
        net.SVMRegressor(x, **regressor),
        net.SVMRegressor(x, one_class=1, **regressor),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distances_of_close_points_far_from_the_origin(device, kernels, dtype):
    draw, net = Draw(0), Net()
    x, y = (1000 + draw.array([rows, 7], dtype) for rows in (43, 300))
    result = net.CDist(net.input(x), y, metric="euclidean", domain="com.microsoft")
    wanted = np.linalg.norm(x[:, None].astype(float) - y, axis=2).astype(dtype)
    assert_same(syclone.Session(net.model(result), device).run(None, net.feeds), [wanted], 1e-6)


def map_type(key, value):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


@pytest.mark.parametrize(
    "labels", [{"classlabels_strings": ["no", "sí"]}, {"classlabels_int64s": [9, -4]}]
)
def test_a_sequence_of_maps(device, labels):
    net = Net()
    model = net.model(net.ZipMap(net.input(Draw(0).array([3, 2]), ["n", 2]), **labels, **ML))
    key = TensorProto.STRING if "classlabels_strings" in labels else TensorProto.INT64
    model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(map_type(key, 1)))
    session = syclone.Session(model, device)
    assert session.run(None, net.feeds) == oracle(model, net.feeds)
    assert session.run(None, {"x0": np.ones([0, 2], "f")}) == [[]]
    assert session.get_outputs()[0].type in (
        "seq(map(string,tensor(float)))",
        "seq(map(int64,tensor(float)))",
    )
    with pytest.raises(syclone.InputError, match="cannot be written in place"):
        session.run(None, net.feeds, out={"y0": np.ones([3, 2], "f")})


@pytest.mark.parametrize(
    ("operator", "types", "attributes", "entries", "wanted"),
    [
        (
            "DictVectorizer",
            (8, 1),
            {"string_vocabulary": ["b", "c", "a"]},
            {"a": 1.5, "z": 2.0, "b": 3.0},
            np.float32([3, 0, 1.5]),
        ),
        (
            "DictVectorizer",
            (7, 8),
            {"int64_vocabulary": [4, 1]},
            {1: "one", 2: "two"},
            np.array(["", "one"], object),
        ),
        ("CastMap", (7, 1), {"cast_to": "TO_INT64"}, {5: 1.5, 2: -3.0}, np.int64([-3, 1])),
        (
            "CastMap",
            (7, 8),
            {"map_form": "SPARSE", "max_map": 4},
            {2: "0.25", 0: "7"},
            np.float32([7, 0, 0.25, 0]),
        ),
    ],
)
def test_a_map_as_an_input(device, operator, types, attributes, entries, wanted):
    net = Net()
    net.inputs.append(helper.make_value_info("x", map_type(*types)))
    model = net.model(getattr(net, operator)("x", **attributes, **ML))
    session = syclone.Session(model, device)
    assert_same(session.run(None, {"x": entries}), [wanted[None]])
    with pytest.raises(syclone.InputError, match="expected one dict"):
        session.run(None, {"x": [entries, entries]})
    with pytest.raises(syclone.InputError, match="input 'x'"):
        session.run(None, {"x": {0.5: None}})
