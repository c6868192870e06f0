"""Tensors of strings, and what runs on the host."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

import syclone
from networks import Draw, Net, assert_same, oracle

MS = {"domain": "com.microsoft"}
WORDS = np.array([["pear", "", "Ünï"], ["a\0b", "pear", "apple"]], object)
TEXTS = np.array(["The cat, the  HAT; a mat", "", "  Größe 42 ΑΒΓ ", "cat"], object)


def test_strings_move_as_numbers_do(agree):
    net = Net()
    x, constant = net.input(WORDS), np.array([["apple", "new", "pear"]], object)
    both = net.Concat(x, constant, axis=0)
    same = net.Equal(x, constant)
    agree(
        net,
        x,
        same,
        net.Where(same, net.Constant(value_string="match"), x),
        net.Transpose(both),
        net.Gather(both, np.array([2, 0]), axis=1),
        net.Reshape(net.Slice(both, [1], [3]), [-1]),
        *net.Split(x, axis=1, num_outputs=3, outputs=3),
        net.Tile(x, [2, 1]),
        net.Expand(net.Constant(value_strings=["u", "v", "w"]), net.Shape(x)),
        net.ScatterND(x, [[1]], constant),
        net.Compress(x, np.array([True, False, True]), axis=1),
        net.SequenceAt(net.SplitToSequence(x), np.int64(1)),
        *net.Unique(x, outputs=4),
        *net.Unique(x, outputs=4, sorted=0),
        *net.Unique(net.Concat(x, x, axis=1), outputs=4, axis=1),
    )


def test_new_strings_meet_those_of_the_model(agree):
    net = Net()
    joined = net.StringConcat(
        net.input(np.array([["ap"], ["pe"]], object)), np.array(["ple", "ar"], object)
    )
    agree(
        net,
        net.LabelEncoder(
            joined, keys_strings=["pear", "apple"], values_int64s=[1, 2], domain="ai.onnx.ml"
        ),
    )


def test_casts(agree):
    net = Net()
    reals = net.input(np.float32([0.1, -3, 1e20, np.nan, -np.inf]))
    agree(
        net,
        net.Cast(reals, to=8),
        net.Cast(net.input([2**62 + 1, -7]), to=8),
        net.Cast(net.Cast(reals, to=8), to=1),
        net.Cast(net.input(np.array(["4611686018427387905", "-7", "2.5"], object)), to=7),
        net.CastLike(net.input(np.array(["1e-3", "+INF"], object)), reals),
        net.Cast(net.input(WORDS), to=8),
    )


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "rule",
    [
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 2},
        {"tokenexp": "a|at|\\pL", "mincharnum": 1},
        {"tokenexp": ".", "mincharnum": 1},
        {"separators": [" ", "[,;]"], "mincharnum": 1},
        {"separators": ["at"], "mincharnum": 3},
        {"separators": [""], "mincharnum": 1},
    ],
)
def test_tokenizer(rule, mark):
    net = Net()
    outputs = [
        net.Tokenizer(net.input(x), mark=mark, pad_value="#", **rule, **MS)
        for x in (TEXTS, TEXTS.reshape(2, 2), TEXTS[1:2])
    ]
    model = net.model(*outputs)
    assert_same(syclone.Session(model, "cpu").run(None, net.feeds), oracle(model, net.feeds))


@pytest.mark.parametrize("seed", range(12))
def test_counts_of_ngrams(seed):
    draw, net = Draw(seed), Net()
    as_tokens = draw.choice(lambda x: x, lambda x: x.astype(str).astype(object))
    grams = [np.unique(draw.rng.integers(0, 4, [6, length]), axis=0) for length in (1, 2, 3)]
    pool, count = as_tokens(np.concatenate([own.ravel() for own in grams])), sum(map(len, grams))
    y = net.TfIdfVectorizer(
        net.input(as_tokens(draw.rng.integers(0, 5, draw.choice([30], [3, 30], [2, 1])))),
        mode=draw.choice("TF", "IDF", "TFIDF"),
        min_gram_length=draw.integer(1, 2),
        max_gram_length=draw.integer(2, 3),
        max_skip_count=draw.integer(0, 3),
        ngram_counts=np.cumsum([0, grams[0].size, grams[1].size]),
        ngram_indexes=draw.rng.permutation(count),
        weights=draw.array([count]),
        **{"pool_strings" if pool.dtype == object else "pool_int64s": pool.tolist()},
    )
    assert_same(
        syclone.Session(net.model(y), "cpu").run(None, net.feeds), oracle(net.model(y), net.feeds)
    )


def test_hashes(agree):
    net = Net()
    inputs = TEXTS, np.int32([3, -1]), np.int64([2**40]), np.float32([0.5])
    agree(
        net,
        *(
            net.MurmurHash3(net.input(x), positive=seed % 2, seed=seed, **MS)
            for seed, x in enumerate(inputs)
        ),
    )


def test_cases_follow_unicode_in_any_locale():
    net = Net()
    y = net.StringNormalizer(
        net.input(np.array(["ÉTÉ", "Über", "ΑΒΓ"], object)),
        stopwords=["über"],
        case_change_action="LOWER",
    )
    assert syclone.Session(net.model(y), "cpu").run(None, net.feeds)[0].tolist() == ["été", "αβγ"]


LOOP = """<ir_version: 10, opset_import: ["": 20]>
g (string[2] x, int64 count) => (string[2] y, string[n, 2] steps) {
  y, steps = Loop(count, "", x) <body = step (int64 i, bool on, string[2] text)
      => (bool go, string[2] next, string[2] seen) {
    go = Identity(on)
    digit = Cast<to=8>(i)
    next = StringConcat(text, digit)
    seen = Identity(text)
  }>
}"""


def test_runs_keep_their_strings_apart(device):
    session = syclone.Session(onnx.parser.parse_model(LOOP), device)

    def run(number):
        y, steps = session.run(None, {"x": [f"t{number}-", ""], "count": 3})
        return y.tolist(), steps[:, 1].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(40))) == [
            ([f"t{n}-012", "012"], ["", "0", "01"]) for n in range(40)
        ]


def echo():
    net = Net()
    return syclone.Session(net.model(net.Identity(net.input(TEXTS, ["n"]))), "cpu")


@pytest.mark.parametrize(
    "feed",
    [
        ["é", "b"],
        np.array(["é", "b"]),
        np.array(["é".encode(), b"b"]),
        np.array(["é", "x", "b"], "T")[::2],
    ],
)
def test_every_form_of_feed(feed):
    assert_same(echo().run(None, {"x0": feed}), [np.array(["é", "b"], object)])


def test_bytes_that_are_not_utf8_pass_but_are_not_read():
    assert echo().run(None, {"x0": [b"\xff"]})[0][0].encode(errors="surrogateescape") == b"\xff"
    net = Net()
    y = net.Tokenizer(net.input(TEXTS[:1]), mark=0, pad_value="", mincharnum=1, tokenexp="a", **MS)
    with pytest.raises(syclone.InputError, match="not UTF-8"):
        syclone.Session(net.model(y), "cpu").run(None, {"x0": [b"a\xff"]})


def test_errors_name_their_cause():
    with pytest.raises(syclone.InputError, match=r"input 'x0': .* strings, but one is None"):
        echo().run(None, {"x0": ["a", None]})
    with pytest.raises(syclone.InputError, match="is float32: expected string"):
        echo().run(None, {"x0": np.ones(2, "f")})
    net = Net()
    x = net.input(WORDS)
    with pytest.raises(syclone.InputError, match="'pear' is no float32"):
        syclone.Session(Net.model(net, net.Cast(x, to=1)), "cpu").run(None, net.feeds)
    with pytest.raises(syclone.ModelError, match="pattern '\\(' is not valid"):
        syclone.Graph(net.model(net.RegexFullMatch(x, pattern="(")))
    net = Net()
    y = net.ScatterND(net.input(WORDS), [[1]], WORDS[:1], reduction="add")
    with pytest.raises(syclone.ModelError, match="cannot compute with strings"):
        syclone.Graph(net.model(y))


def test_gradients_and_training_refuse_strings():
    net = Net()
    codes = net.OneHotEncoder(net.input(WORDS[0]), cats_strings=["pear", ""], domain="ai.onnx.ml")
    model = net.model(y := net.MatMul(codes, np.ones([2, 2], "f")))
    for transform in (
        lambda: syclone.grad(model, y, "w0"),
        lambda: syclone.Trainer(model, "mse", syclone.SGD(lr=0.1)),
    ):
        with pytest.raises(syclone.ModelError, match="'x0' holds strings"):
            transform()


def test_strings_are_saved(tmp_path):
    net, many = Net(), np.array([f"word {number}" for number in range(2000)], object)
    indices = net.input([1999, 0])
    model = net.model(
        net.Gather(many, indices),
        net.Gather(net.Constant(value=onnx.numpy_helper.from_array(many[::-1])), indices),
    )
    syclone.Graph(model).save(tmp_path / "saved.onnx")
    wanted = oracle(model, net.feeds)
    assert_same(oracle(tmp_path / "saved.onnx", net.feeds), wanted)
    assert_same(syclone.Session(tmp_path / "saved.onnx", "cpu").run(None, net.feeds), wanted)


def test_a_model_says_what_runs_on_the_host():
    net = Net()
    x = net.input(WORDS)
    numbers = net.Cast(net.Transpose(net.StringConcat(x, x)), to=7)
    model = net.model(net.Cast(numbers, to=1), net.Unique(numbers), net.Equal(x, x))
    assert syclone.Graph(model).host_operators == {"StringConcat": 1, "Cast": 1}


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "1"])
def test_images_decode_as_in_pillow(mode):
    image = Image.fromarray(Draw(0).rng.integers(0, 256, [5, 7, 3], "uint8")).convert(mode)
    image.save(file := io.BytesIO(), "png")
    net, data = Net(), np.frombuffer(file.getvalue(), "uint8")
    session = syclone.Session(net.model(net.ImageDecoder(net.input(data, ["n"]))), "cpu")
    assert_same(session.run(None, net.feeds), [np.array(image.convert("RGB"))])
    for damaged in (data[:0], data[:3], data[:50]):
        with pytest.raises(syclone.InputError, match="damaged, or no image"):
            session.run(None, {"x0": damaged})
