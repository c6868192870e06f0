"""What skl2onnx and onnxmltools write gives the predictions of the libraries that they convert."""

import functools

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    datasets,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline

import syclone

pytestmark = pytest.mark.filterwarnings("ignore")

X, CLASSES = datasets.make_classification(300, 8, n_informative=5, n_classes=3, random_state=0)
X = X.astype("float32")
RNG = np.random.default_rng(0)
GAPS = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
NAMES, BINARY, REAL = (
    np.array(["ash", "birch", "cedar"])[CLASSES],
    CLASSES % 2,
    X[:, 0] * X[:, 1] + X[:, 2],
)
TABLE = pd.DataFrame(
    {
        "size": X[:, 0],
        "age": GAPS[:, 1],
        "town": np.array(["Ur", "Kyōto", "Graz"], object)[CLASSES // 2 + (X[:, 2] > 0)],
        "floor": (X[:, 3] > 0) * 3,
    }
)
VOCABULARY = np.array("the quick brown Fox jumps over lazy dogs and cats sleep all day".split())
TEXTS = np.array(
    [" ".join(RNG.choice(VOCABULARY[3 * k :], RNG.integers(1, 9))) + "." for k in CLASSES], object
)
FEW = {"n_estimators": 15, "random_state": 0}

#: The steps, the features, and the targets.
PIPELINES = {
    "ridge": ([preprocessing.StandardScaler(), linear_model.Ridge()], X, REAL),
    "logistic": (
        [impute.SimpleImputer(), preprocessing.MinMaxScaler(), linear_model.LogisticRegression()],
        GAPS,
        NAMES,
    ),
    "binary logistic": ([preprocessing.Normalizer(), linear_model.LogisticRegression()], X, BINARY),
    "polynomial": ([preprocessing.PolynomialFeatures(), linear_model.Lasso(0.01)], X, REAL),
    "linear svr": ([decomposition.PCA(5), svm.LinearSVR()], X, REAL),
    "svc": ([preprocessing.RobustScaler(), svm.SVC(probability=True, random_state=0)], X, NAMES),
    "binary svc": ([svm.SVC(kernel="poly", probability=True, random_state=0)], X, BINARY),
    "svr": ([svm.NuSVR()], X, REAL),
    "one-class svm": ([svm.OneClassSVM(nu=0.3)], X, None),
    "tree": ([preprocessing.Binarizer(), tree.DecisionTreeClassifier(random_state=0)], X, NAMES),
    "forest": ([ensemble.RandomForestClassifier(**FEW)], X, NAMES),
    "binary forest": (
        [feature_selection.SelectKBest(k=4), ensemble.ExtraTreesClassifier(**FEW)],
        X,
        BINARY,
    ),
    "forest of two targets": (
        [ensemble.RandomForestRegressor(**FEW)],
        X,
        np.stack([REAL, X[:, 4]], 1),
    ),
    "boosting": ([ensemble.GradientBoostingClassifier(**FEW)], X, CLASSES),
    "binary boosting": ([ensemble.GradientBoostingClassifier(**FEW)], X, BINARY),
    "adaboost": ([ensemble.AdaBoostRegressor(**FEW)], X, REAL),
    "bagging": ([ensemble.BaggingClassifier(n_estimators=3, random_state=0)], X, CLASSES),
    "isolation forest": ([ensemble.IsolationForest(n_estimators=5, random_state=0)], X, None),
    "neighbours": ([neighbors.KNeighborsClassifier(3)], X, CLASSES),
    "naive bayes": ([naive_bayes.GaussianNB()], X, NAMES),
    "discriminant": ([discriminant_analysis.LinearDiscriminantAnalysis()], X, CLASSES),
    "perceptron": (
        [
            preprocessing.MaxAbsScaler(),
            neural_network.MLPClassifier([8], max_iter=30, random_state=0),
        ],
        X,
        NAMES,
    ),
    "bins": (
        [preprocessing.KBinsDiscretizer(encode="onehot-dense"), naive_bayes.BernoulliNB()],
        X,
        CLASSES,
    ),
    "calibrated": ([calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2)], X, CLASSES),
    "one against the rest": (
        [multiclass.OneVsRestClassifier(linear_model.LogisticRegression())],
        X,
        CLASSES,
    ),
    "k-means": ([preprocessing.PowerTransformer(), cluster.KMeans(4, random_state=0)], X, None),
    "mixture": ([mixture.GaussianMixture(3, random_state=0)], X, None),
    "gaussian process": (
        [gaussian_process.GaussianProcessRegressor(alpha=0.1)],
        X.astype("float64"),
        REAL,
    ),
    "columns": (
        [
            compose.make_column_transformer(
                (
                    make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()),
                    ["size", "age"],
                ),
                (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["town", "floor"]),
                (preprocessing.OrdinalEncoder(), ["town"]),
            ),
            linear_model.LogisticRegression(),
        ],
        TABLE,
        NAMES,
    ),
    "tf-idf": (
        [text.TfidfVectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression()],
        TEXTS,
        NAMES,
    ),
    "counts": (
        [text.CountVectorizer(stop_words=["the"]), naive_bayes.MultinomialNB()],
        TEXTS,
        CLASSES,
    ),
}


TYPES = {
    "float32": data_types.FloatTensorType,
    "float64": data_types.DoubleTensorType,
    "int64": data_types.Int64TensorType,
    "object": data_types.StringTensorType,
}


def as_feeds(x):
    if isinstance(x, pd.DataFrame):
        return {name: x[[name]].to_numpy() for name in x}
    return {"X": x[:, None] if x.dtype == object else x}


@functools.cache
def fitted(name):
    steps, x, y = PIPELINES[name]
    pipeline = make_pipeline(*steps).fit(x[:200], None if y is None else y[:200])
    types = [
        (name, TYPES[array.dtype.name]([None, array.shape[1]]))
        for name, array in as_feeds(x).items()
    ]
    return (
        pipeline,
        to_onnx(pipeline, initial_types=types, target_opset={"": 21, "ai.onnx.ml": 3}),
        x[200:],
    )


def assert_predicts(model, estimator, x, device):
    session = syclone.Session(model, device)
    for rows in (x, x[:1]):
        labels, *scores = session.run(None, as_feeds(rows))
        wanted = estimator.predict(rows)
        if wanted.dtype.kind == "f":
            # The file has the weights in float32.
            np.testing.assert_allclose(labels.reshape(wanted.shape), wanted, rtol=1e-4, atol=1e-4)
        else:
            assert labels.ravel().tolist() == wanted.tolist()
        if hasattr(estimator, "predict_proba"):
            chances = pd.DataFrame(scores[0])
            np.testing.assert_allclose(chances, estimator.predict_proba(rows), atol=2e-5)
            assert not isinstance(scores[0], list) or list(chances) == list(estimator.classes_)


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(name, device):
    pipeline, model, x = fitted(name)
    assert_predicts(model, pipeline, x, device)


def test_dictionaries(device):
    rows = [{"a": 1.0, "b": 2.0}, {"b": 1.0, "c": 5.0}, {"c": -1.0}]
    pipeline = make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge()).fit(
        rows, [1, 2, 4]
    )
    kind = data_types.DictionaryType(
        data_types.StringTensorType([1]), data_types.FloatTensorType([1])
    )
    session = syclone.Session(to_onnx(pipeline, initial_types=[("X", kind)]), device)
    found = [session.run(None, {"X": row})[0].item() for row in rows]
    np.testing.assert_allclose(found, pipeline.predict(rows), rtol=1e-5)


@functools.cache
def boosted(library, task):
    y = {"classes": CLASSES, "binary": BINARY, "regression": REAL}[task]
    x, types = GAPS.copy(), [("X", FloatTensorType([None, 8]))]
    if library == "xgboost":
        estimator = (xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier)(
            **FEW, n_jobs=1
        )
        return (
            estimator.fit(x[:200], y[:200]),
            onnxmltools.convert_xgboost(estimator, initial_types=types),
            x[200:],
        )
    x[:, 7] = CLASSES * 2 + (X[:, 7] > 0)
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    estimator = kind(**FEW, n_jobs=1, verbose=-1, min_data_per_group=5).fit(
        x[:200], y[:200], categorical_feature=[7]
    )
    return estimator, onnxmltools.convert_lightgbm(estimator, initial_types=types), x[200:]


@pytest.mark.parametrize("task", ["classes", "binary", "regression"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosted_trees(library, task, device):
    estimator, model, x = boosted(library, task)
    assert_predicts(model, estimator, x, device)
