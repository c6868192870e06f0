"""The models and the checkpoints that a trainer writes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from networks import Draw, Net, oracle
from paths import SUPPORT
from syclone import SGD, AdamW, Error, Session, Trainer

X, LABELS = Draw(1).array([6, 4]), Draw(2).array([6, 4])


def in_training_mode(place="graph", seed=0, opset=20):
    """A layer, a batch norm and dropout."""
    net, draw = Net(opset), Draw(seed)
    x = net.MatMul(net.input(X, ["n", 4], "x"), draw.array([4, 4]))
    statistics = [net.weight(abs(draw.array([4])) + 0.5) for _ in range(4)]
    mode = net.input(True, name="mode") if place == "input" else net.weight(True)
    ratio, outer = net.weight(np.float32(0.5)), len(net.nodes)
    settings = {"outputs": 3, "training_mode": 1} if opset >= 14 else {"outputs": 5}
    y, mean, *_ = net.BatchNormalization(x, *statistics, **settings)
    if opset < 14:
        net.nodes[-1].output[3:] = ["", ""]
    y = net.Add(net.Dropout(y, ratio, mode), mean)
    inner, functions = net.nodes[outer:], []
    if place == "function":
        inputs, opsets = [x, *statistics, ratio, mode], [helper.make_opsetid("", opset)]
        inner[0].attribute[0].ref_attr_name = "mode"
        functions = [helper.make_function("local", "Tail", inputs, [y], inner, opsets, ["mode"])]
        net.nodes[outer:] = [helper.make_node("Tail", inputs, [y], domain="local", mode=1)]
    if place == "branch":
        result = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None)]
        branch = helper.make_graph(inner, "branch", [], result)
        del net.nodes[outer:]
        holds = net.input(True, name="holds")
        net.nodes.append(
            helper.make_node("If", [holds], ["z"], then_branch=branch, else_branch=branch)
        )
        y = "z"
    model = net.model(y)
    model.functions.extend(functions)
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model, net.feeds


@pytest.mark.parametrize(
    ("place", "opset"),
    [("graph", 20), ("graph", 13), ("input", 20), ("function", 20), ("branch", 20)],
)
def test_the_saved_model_predicts_as_validation_did(place, opset, tmp_path):
    model, feeds = in_training_mode(place, opset=opset)
    trainer = Trainer(model, "mse", SGD(0.05), "cpu")
    assert list(trainer.parameters) == ["w0", "w1", "w2"]
    for _ in range(0 if place == "branch" else 3):  # Dropout in a branch has no gradient.
        trainer.step(feeds, LABELS)
    trainer.save(tmp_path / "served.onnx")
    trainer.save(tmp_path / "training.onnx", training=True)
    (served,) = oracle(tmp_path / "served.onnx", feeds)
    assert trainer.evaluate(feeds, served).loss < 1e-11
    (alone,) = Session(tmp_path / "served.onnx", "cpu").run(None, feeds | {"x": X[:1]})
    np.testing.assert_allclose(alone, served[:1], 1e-5, 1e-5)
    kept = onnx.load(tmp_path / "training.onnx")
    assert (kept.graph.node, kept.functions) == (model.graph.node, model.functions)


def trained(model, steps=2, **options):
    trainer = Trainer(model, "mse", AdamW(0.05), "cpu", **options)
    for _ in range(steps):
        trainer.step({"x": X}, LABELS)
    return trainer


def test_a_checkpoint_belongs_to_its_model(tmp_path):
    model, path = in_training_mode()[0], tmp_path / "state"
    trained(model).save_checkpoint(path, "note")
    other_nodes, other_constant, renamed = (in_training_mode()[0] for _ in range(3))
    other_nodes.graph.node[-1].op_type = "Sub"
    other_constant.graph.initializer[-1].raw_data = np.float32(0.25).tobytes()
    for other in (in_training_mode(seed=1)[0], other_nodes, other_constant):
        trainer = trained(other, 0)
        before = trainer.weights()
        with pytest.raises(Error, match="state': it is of another model"):
            trainer.load_checkpoint(path)
        np.testing.assert_equal(trainer.weights(), before)
    renamed.doc_string = renamed.graph.node[0].name = "another"
    trainer = trained(renamed, 0)
    with pytest.raises(ValueError, match="note"):
        trainer.load_checkpoint(path, int)
    assert trainer.steps == 0
    assert (trainer.load_checkpoint(path), trainer.steps) == ("note", 2)


def test_a_run_resumes_on_a_model_that_it_has_saved(tmp_path):
    model = in_training_mode()[0]
    first = trained(model, 1)
    first.save(tmp_path / "earlier.onnx", training=True)
    first.step({"x": X}, LABELS)
    first.save_checkpoint(tmp_path / "state")
    first.save(tmp_path / "tuned.onnx", training=True)
    first.save(tmp_path / "served.onnx")
    for start in (tmp_path / "earlier.onnx", tmp_path / "tuned.onnx"):
        resumed = trained(start, 0)
        resumed.load_checkpoint(tmp_path / "state")
        resumed.step({"x": X}, LABELS)
        np.testing.assert_equal(resumed.weights(), trained(model, 3).weights())
        resumed.save_checkpoint(tmp_path / "later")
        trained(model, 0).load_checkpoint(tmp_path / "later")
    with pytest.raises(Error, match="save in training mode"):
        trained(tmp_path / "served.onnx", 0).load_checkpoint(tmp_path / "state")


@pytest.mark.parametrize("pending", [1, 2, 3])
@pytest.mark.parametrize("accumulate", [2, 4, 5])
def test_sums_between_updates_are_resumed(tmp_path, pending, accumulate):
    """Also with another number of steps to each update."""
    model = in_training_mode()[0]
    trained(model, pending, accumulate=4).save_checkpoint(tmp_path / "state")
    resumed = trained(model, 0, accumulate=accumulate)
    resumed.load_checkpoint(tmp_path / "state")
    while resumed.updates == 0:
        resumed.step({"x": X}, LABELS)
    assert resumed.steps == max(accumulate, pending + 1)
    unbroken = trained(model, resumed.steps, accumulate=resumed.steps)
    np.testing.assert_equal(resumed.weights(), unbroken.weights())


def test_damage_of_two_bits_is_seen(tmp_path):
    """The first format's checksum missed the top bit of a word together with bit 28 of the next."""
    trainer = trained(in_training_mode()[0])
    trainer.save_checkpoint(tmp_path / "state")
    whole = (tmp_path / "state").read_bytes()
    for place in range(len(whole) - 4):
        damaged = bytearray(whole)
        damaged[place] ^= 0x80
        damaged[place + 4] ^= 0x10
        (tmp_path / "damaged").write_bytes(damaged)
        with pytest.raises(Error, match=r"damaged': it is (damaged|not a|in format)"):
            trainer.load_checkpoint(tmp_path / "damaged")


#: Version 0.1.0 wrote these after five steps of AdamW(0.05) with accumulate=2. It had trained a
#: mask and a table, an embedding apart from its tied head, equal tensors as one, and no scalar.
FORMAT_1 = SUPPORT / "format_1"


@pytest.mark.parametrize("frozen", [[], "encoder.*"])
def test_format_1_gives_the_model_that_it_stored(device, tmp_path, frozen):
    ids = np.arange(12).reshape(2, 6) % 11
    (stored,) = oracle(FORMAT_1 / "tuned.onnx", {"x": ids})
    path = FORMAT_1 / "checkpoint"
    for _ in range(2):  # The second time in today's format.
        trainer = Trainer(
            FORMAT_1 / "model.onnx", "mse", device=device, accumulate=2, frozen=frozen
        )
        assert trainer.evaluate({"x": ids}, stored).loss > 0.1
        assert trainer.load_checkpoint(path) == "a note"
        assert (trainer.steps, trainer.updates) == (5, 2)
        assert trainer.evaluate({"x": ids}, stored).loss < 1e-9
        trainer.save(tmp_path / "tuned.onnx")
        np.testing.assert_array_equal(oracle(tmp_path / "tuned.onnx", {"x": ids})[0], stored)
        trainer.save_checkpoint(path := tmp_path / "state", "a note")
        assert trainer.step({"x": ids}, stored) < 1e-9
        assert trainer.updates == 3
