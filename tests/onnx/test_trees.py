"""Tree ensembles, against a plain walk in Python and against ONNX Runtime."""

import operator

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import syclone
from networks import Draw, Net, assert_same

ML = {"domain": "ai.onnx.ml"}
TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
MEMBER = len(TESTS)
#: Features and thresholds are drawn from these, so that they often meet.
EDGES = [-np.inf, -2, -1, -0.0, 0, 1e-45, 0.1, 1, 3, np.inf, np.nan]


class Ensemble:
    """Random trees as the attributes of `TreeEnsemble`."""

    def __init__(self, draw, trees, features, targets, dtype):
        self.draw, self.features, self.targets, self.dtype = draw, features, targets, dtype
        self.nodes, self.leaves = [], []
        self.roots = [self._grow(draw.integer(1, 6))[0] for _ in range(trees)]

    def _grow(self, depth):
        draw = self.draw
        if depth == 0:
            self.leaves.append((draw.integer(0, self.targets - 1), draw.integer(-64, 64) / 8))
            return len(self.leaves) - 1, 1
        sides = [self._grow(draw.choice(0, depth - 1, depth - 1)) for _ in range(2)]
        values = np.array(draw.rng.choice(EDGES[:-1], draw.integer(1, 5)), self.dtype)
        self.nodes.append(
            (draw.integer(0, MEMBER), draw.choice(*self.features), values, draw.flag(), *sides)
        )
        return len(self.nodes) - 1, 0

    def add_to(self, net, x, function):
        modes, features, values, missing, if_true, if_false = zip(*self.nodes, strict=True)
        targets, weights = zip(*self.leaves, strict=True)
        members = [
            v
            for mode, own in zip(modes, values, strict=True)
            if mode == MEMBER
            for v in (*own, np.nan)
        ]
        return net.TreeEnsemble(
            x,
            aggregate_function=function,
            n_targets=self.targets,
            tree_roots=self.roots,
            nodes_modes=from_array(np.uint8(modes)),
            nodes_featureids=features,
            nodes_splits=from_array(np.array([own[0] for own in values])),
            membership_values=from_array(np.array(members, self.dtype)),
            nodes_missing_value_tracks_true=list(map(int, missing)),
            nodes_truenodeids=[child for child, _ in if_true],
            nodes_trueleafs=[is_leaf for _, is_leaf in if_true],
            nodes_falsenodeids=[child for child, _ in if_false],
            nodes_falseleafs=[is_leaf for _, is_leaf in if_false],
            leaf_targetids=targets,
            leaf_weights=from_array(np.array(weights, self.dtype)),
            **ML,
        )

    def predict(self, row, function):
        votes = [[] for _ in range(self.targets)]
        for at in self.roots:
            is_leaf = False
            while not is_leaf:
                mode, feature, values, missing, if_true, if_false = self.nodes[at]
                x = row[feature]
                holds = x in values if mode == MEMBER else TESTS[mode](x, values[0])
                at, is_leaf = if_true if (missing if np.isnan(x) else holds) else if_false
            votes[self.leaves[at][0]].append(self.leaves[at][1])
        fold = [lambda own: sum(own) / len(self.roots), sum, min, max][function]
        return [fold(own or [0]) for own in votes]


@pytest.mark.parametrize("seed", range(24))
def test_every_kind_of_split(seed, device, kernels):
    draw, net = Draw(seed), Net(ml_opset=5)
    dtype = "float64" if seed % 6 == 5 else "float32"
    features = draw.choice([0, 1, 2, 3], [1, 2], [5, 400, 999])
    trees = Ensemble(draw, draw.choice(1, 7, 30, 300), features, draw.choice(1, 3, 40), dtype)
    function = draw.choice(0, 1, 1, 1, 2, 3)
    x = draw.rng.choice(
        EDGES, [draw.choice(1, 5, 8, 43, 300), max(features) + draw.integer(1, 2)]
    ).astype(dtype)
    y = trees.add_to(net, net.input(x), function)
    found = syclone.Session(net.model(y), device, 3).run(None, net.feeds)
    assert_same(found, [np.array([trees.predict(row, function) for row in x], dtype)], 1e-6)


def stumps(thresholds, **changes):
    """The attributes of trees with one split each, whose leaves are the nodes 1 and 2."""
    count = len(thresholds)
    return {
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        "nodes_featureids": [0, 0, 0] * count,
        "nodes_values": np.repeat(np.float32(thresholds), 3).tolist(),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        **ML,
    } | changes


def votes(prefix, targets, weights):
    """`weights` is [tree, leaf, one for each of `targets`]."""
    trees, leaves, places = np.indices(np.shape(weights)).reshape(3, -1)
    return {
        f"{prefix}_treeids": trees.tolist(),
        f"{prefix}_nodeids": (leaves + 1).tolist(),
        f"{prefix}_ids": np.take(targets, places).tolist(),
        f"{prefix}_weights": np.ravel(weights).astype(float).tolist(),
    }


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_classifiers(agree, transform, dtype):
    draw, net = Draw(0), Net()
    x = net.input((draw.array([20, 1]) * 3).astype(dtype))
    trees = stumps(draw.array([5]))
    many = votes("class", [0, 1, 2], draw.array([5, 2, 3]) * [1, 0, 1])
    outputs = net.TreeEnsembleClassifier(
        x, outputs=2, classlabels_strings=["a", "b", "c"], post_transform=transform, **many, **trees
    )
    if transform in ("NONE", "LOGISTIC"):
        weights = (
            draw.array([5, 2, 1]) if transform == "LOGISTIC" else draw.rng.random([5, 2, 1]) / 5
        )
        outputs += net.TreeEnsembleClassifier(
            x,
            outputs=2,
            classlabels_int64s=[7, 3],
            post_transform=transform,
            base_values=[0.03],
            **votes("class", [0], weights),
            **trees,
        )
    agree(net, *outputs)


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regressors(agree, function):
    draw, net = Draw(1), Net()
    weights = votes("target", [1, 0], draw.array([9, 2, 2]))
    options = {"n_targets": 2, "aggregate_function": function, "base_values": [1.0, -2.0]}
    x = net.input(draw.array([20, 1]))
    agree(net, net.TreeEnsembleRegressor(x, **options, **weights, **stumps(draw.array([9]))))


def test_a_threshold_that_float32_cannot_hold(device):
    net, above = Net(), np.float32(0.1)
    trees = stumps([0], nodes_values=None, nodes_values_as_tensor=from_array(np.full(3, 0.1)))
    x = net.input([[above], [np.nextafter(above, np.float32(0))]])
    y = net.TreeEnsembleRegressor(x, n_targets=1, **votes("target", [0], [[[1], [2]]]), **trees)
    assert syclone.Session(net.model(y), device).run(None, net.feeds)[0].tolist() == [[2], [1]]


@pytest.mark.parametrize("rows", [1, 200])
def test_a_tied_vote_goes_to_the_first_class(device, kernels, rows):
    net = Net()
    winners = np.random.default_rng(0).permutation(np.repeat([1, 2], 250))
    weights = np.repeat(np.eye(3)[winners, None] / 500, 2, 1)
    outputs = net.TreeEnsembleClassifier(
        net.input(np.zeros([rows, 1], "f")),
        outputs=2,
        classlabels_int64s=[4, 5, 6],
        **votes("class", [0, 1, 2], weights),
        **stumps([0] * 500),
    )
    labels, scores = syclone.Session(net.model(*outputs), device).run(None, net.feeds)
    assert (labels.tolist(), scores.tolist()) == ([5] * rows, [[0, 0.5, 0.5]] * rows)


def test_a_deep_tree_with_many_features():
    """Its links need more than 32 bits, and a recursion over it would overflow the stack."""
    size, net = 70_000, Net(ml_opset=5)
    ids = np.arange(size)
    y = net.TreeEnsemble(
        net.input(np.float32(ids >= [[0], [12_345], [size]])),
        n_targets=1,
        tree_roots=[0],
        nodes_modes=from_array(np.zeros(size, "uint8")),
        nodes_featureids=ids,
        nodes_splits=from_array(np.zeros(size, "f")),
        nodes_truenodeids=ids + 1,
        nodes_trueleafs=(ids == size - 1).astype(int),
        # The root shares its other child with the last node but one, which makes a long link.
        nodes_falsenodeids=np.where(ids == 0, size - 1, ids),
        nodes_falseleafs=(ids != 0).astype(int),
        leaf_targetids=[0] * (size + 1),
        leaf_weights=from_array(np.arange(size + 1, dtype="f")),
        **ML,
    )
    (found,) = syclone.Session(net.model(y), "cpu").run(None, net.feeds)
    assert found.tolist() == [[size - 1], [12_345], [size]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "one id"),
        ({"nodes_featureids": [4, 0, 0]}, "needs 5 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1"),
        ({"nodes_values": [1.0]}, "nodes_values has 1 entries"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode is 'BRANCH'"),
        ({"target_ids": [0, 1]}, "target 1 of 1"),
        ({"base_values": [1.0, 2.0]}, "2 base values"),
    ],
)
def test_damaged_trees_are_refused(changes, message):
    net = Net()
    attributes = stumps([0]) | votes("target", [0], [[[1], [2]]]) | changes
    y = net.TreeEnsembleRegressor(net.input(np.ones([1, 2], "f")), n_targets=1, **attributes)
    with pytest.raises(syclone.ModelError, match=message):
        syclone.Graph(net.model(y))
