"""Classical machine learning. `bench.trees` has ensembles that were fitted to data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from onnx.numpy_helper import from_array

from bench.operators.row import Operand, Row, Scaled, integers, normal, row, weight

ML = "ai.onnx.ml."
FEATURES = 32
X = normal(Scaled(4096), FEATURES)


def _floats(count: int) -> list[float]:
    return [float(x) for x in np.random.default_rng(count).normal(0, 0.3, count)]


def _features() -> Iterator[Row]:
    yield row(f"{ML}Scaler", [X], offset=_floats(FEATURES), scale=_floats(FEATURES))
    yield row(f"{ML}Normalizer", [X], norm="L2")
    yield row(f"{ML}Binarizer", [X], threshold=0.5)
    yield row(f"{ML}Imputer", [X.then(np.round)], imputed_value_floats=_floats(FEATURES))
    yield row(f"{ML}ArrayFeatureExtractor", [X, np.arange(0, FEATURES, 3)])
    yield row(f"{ML}FeatureVectorizer", [X, X], inputdimensions=[FEATURES] * 2)
    codes, keys = integers(0, 60, Scaled(4096)), list(range(50))
    words = [f"word {key}" for key in keys]
    yield row(f"{ML}OneHotEncoder", [codes], cats_int64s=keys)
    yield row(f"{ML}LabelEncoder", [codes], keys_int64s=keys, values_floats=_floats(50))
    yield row(f"{ML}CategoryMapper", [codes], cats_int64s=keys, cats_strings=words)
    yield row(f"{ML}ZipMap", [normal(Scaled(1024), 3)], classlabels_strings=words[:3])
    entries = Operand((50,), "map", lambda random, size: dict(enumerate(_floats(*size))))
    yield row(f"{ML}DictVectorizer", [entries], int64_vocabulary=keys[::-1])
    yield row(f"{ML}CastMap", [entries])


def _models() -> Iterator[Row]:
    linear: dict[str, Any] = {"coefficients": _floats(10 * FEATURES), "intercepts": _floats(10)}
    yield row(f"{ML}LinearRegressor", [X], targets=10, **linear)
    labels: dict[str, Any] = {"outputs": 2, "classlabels_ints": list(range(10))}
    yield row(f"{ML}LinearClassifier", [X], post_transform="SOFTMAX", **labels, **linear)
    machine: dict[str, Any] = {
        "kernel_type": "RBF",
        "kernel_params": [1 / FEATURES, 0.0, 3.0],
        "support_vectors": _floats(500 * FEATURES),
        "tolerance": 3e-5,  # Of sums over 500 vectors.
    }
    yield row(
        f"{ML}SVMRegressor", [X], n_supports=500, coefficients=_floats(500), rho=[0.1], **machine
    )
    yield row(
        f"{ML}SVMClassifier",
        [X],
        vectors_per_class=[50] * 10,
        coefficients=_floats(9 * 500),
        rho=_floats(45),
        **labels,
        **machine,
    )
    yield row("com.microsoft.CDist", [X, weight(500, FEATURES)], torch.cdist, metric="euclidean")


def _trees(count: int = 100, leaves: int = 64) -> Iterator[Row]:
    """Complete trees, whose node n has the children 2n + 1 and 2n + 2."""
    splits = leaves - 1
    tree, node = np.divmod(np.arange(count * (splits + leaves)), splits + leaves)
    is_split = node < splits
    features = np.random.default_rng(0).integers(0, FEATURES, node.size)
    thresholds, weights = (np.array(_floats(size), "f") for size in (node.size, count * leaves))
    nodes: dict[str, Any] = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": features,
        "nodes_values": thresholds,
        "nodes_modes": np.where(is_split, "BRANCH_LEQ", "LEAF").tolist(),
        "nodes_truenodeids": (2 * node + 1) * is_split,
        "nodes_falsenodeids": (2 * node + 2) * is_split,
    }

    def votes(prefix: str, targets: int) -> dict[str, Any]:
        parts = {"treeids": tree, "nodeids": node, "ids": tree % targets}
        found = {f"{prefix}_{name}": x[~is_split] for name, x in parts.items()}
        return found | {f"{prefix}_weights": weights}

    yield row(f"{ML}TreeEnsembleRegressor", [X], n_targets=1, **nodes, **votes("target", 1))
    yield row(
        f"{ML}TreeEnsembleClassifier",
        [X],
        outputs=2,
        classlabels_int64s=[0, 1, 2],
        **nodes,
        **votes("class", 3),
    )
    children: dict[str, Any] = {}
    for side, step in (("true", 1), ("false", 2)):
        child, owner = 2 * node[is_split] + step, tree[is_split]
        is_leaf = child >= splits
        children[f"nodes_{side}leafs"] = is_leaf.astype("int64")
        children[f"nodes_{side}nodeids"] = np.where(
            is_leaf, owner * leaves + child - splits, owner * splits + child
        )
    yield row(
        f"{ML}TreeEnsemble",
        [X],
        n_targets=1,
        tree_roots=np.arange(count) * splits,
        nodes_featureids=features[is_split],
        nodes_splits=from_array(thresholds[is_split]),
        nodes_modes=from_array(np.zeros(count * splits, "uint8")),
        leaf_targetids=[0] * weights.size,
        leaf_weights=from_array(weights),
        **children,
    )


def rows() -> Iterator[Row]:
    for group in (_features, _models, _trees):
        yield from group()
