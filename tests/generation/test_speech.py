"""Reading sound, its spectrogram, and a tiny random Whisper, against transformers."""

import json
import sys
import wave

import av
import numpy as np
import pytest
import torch
import transformers

import exporters
import syclone
from syclone.cli import main
from syclone.generation import audio
from syclone.generation.features import LogMel

RATE = 16000


def chord(rate, seconds=1.0, tones=(220, 1333, 3100)):
    times = np.arange(int(rate * seconds)) / rate
    return np.float32(sum(0.2 * np.sin(2 * np.pi * hertz * times) for hertz in tones))


def noise(seconds, seed=0):
    rng = np.random.default_rng(seed)
    swell = np.repeat(rng.uniform(0.01, 0.2, int(seconds * 10)), RATE // 10)
    return np.float32(swell * rng.standard_normal(len(swell)))


def save_wav(path, channels, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(channels * 32768).astype("<i2").tobytes())
    return path


def assert_is_the_chord(samples, bound=1e-3):
    """The bound is the resampling filter's ripple. Its ends are left out, where it sees silence."""
    assert abs(len(samples) - RATE) <= 1
    assert np.abs(samples[100:15900] - chord(RATE)[100:15900]).max() < bound


@pytest.mark.parametrize(("rate", "count"), [(16000, 1), (8000, 1), (44100, 2), (48000, 9)])
def test_any_rate_and_channels(tmp_path, rate, count):
    sound = chord(rate) + (chord(rate, tones=[12000]) if rate > 24000 else 0)  # Must not alias.
    spread = np.linspace(-1, 1, count) * chord(rate, tones=[500])[:, None] / 2 if count > 1 else 0
    channels = sound[:, None] + spread
    assert_is_the_chord(audio.read(save_wav(tmp_path / "a:b.wav", channels, rate), None, RATE))
    for array in (channels, channels.T, np.int16(channels * 32768), np.int32(channels * 2.0**31)):
        assert_is_the_chord(audio.read(array, rate, RATE))
    assert_is_the_chord(audio.read(np.uint8(np.round(sound * 128 + 128)), rate, RATE), 1 / 128)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.flac", "flac"), ("a.mp3", "mp3"), ("a.m4a", "aac")]
)
def test_compressed_files(tmp_path, name, codec):
    with av.open(tmp_path / name, "w") as file:
        stream = file.add_stream(codec, 44100, layout="mono", bit_rate=160_000)
        frame = av.AudioFrame.from_ndarray(chord(44100)[None], "flt", "mono")
        frame.rate, frame.pts = 44100, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    samples = audio.read(tmp_path / name, None, RATE)[:RATE]
    assert np.corrcoef(samples, chord(RATE))[0, 1] > 0.99


def test_bad_audio(tmp_path, monkeypatch):
    save_wav(tmp_path / "other.wav", chord(RATE)[:, None], RATE)
    monkeypatch.chdir(tmp_path)
    texts = {
        "empty.wav": "",
        "text.wav": "Hello",
        "list.wav": "ffconcat version 1.0\nfile other.wav",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    for sound, rate, message in (
        *((name, None, name) for name in (*texts, "absent.wav")),
        (tmp_path, None, "directory"),
        ("other.wav", RATE, "rate is for an array"),
        (chord(RATE), None, "needs its samples per second"),
        (chord(RATE), 16, "rate is 16"),
        ([0.0], RATE, "type list"),
        (np.zeros([100, 100]), RATE, "shape"),
        (np.zeros(9, np.int64), RATE, "int64"),
        (np.full(9, np.nan), RATE, "NaN"),
    ):
        with pytest.raises(syclone.InputError, match=message):
            audio.read(sound, rate, RATE)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(syclone.Error, match="pip install av"):
        audio.read("other.wav", None, RATE)


@pytest.mark.parametrize("seconds", [0, 30, 30.1, 100])
def test_windows_are_cut_in_pauses_and_lose_nothing(seconds):
    sound = np.float32(np.random.default_rng(0).standard_normal(int(seconds * RATE)))
    times = np.arange(len(sound)) / RATE
    in_pause = times % 3.7 < 0.4
    sound[in_pause] *= 0.05
    sound[times % 0.9 < 0.05] = 0  # Stops within words are quieter, but short.
    parts = list(audio.windows(sound, 30 * RATE, RATE))
    assert np.array_equal(np.concatenate(parts), sound)
    lengths = [len(part) for part in parts]
    assert max(lengths) <= 30 * RATE
    assert len(parts) == 1 if seconds <= 30 else min(lengths) >= 3 * RATE
    assert in_pause[np.cumsum(lengths)[:-1]].all()


@pytest.mark.parametrize("mels", [80, 128])
def test_the_spectrogram(device, mels):
    session = syclone.Session(LogMel(mels).graph("float32"), device)
    extractor = transformers.WhisperFeatureExtractor(mels)
    for sound in (noise(30), chord(RATE, 3.3), np.zeros(5, "f")):
        (actual,) = session.run(None, {"sound": np.pad(sound, (0, 30 * RATE - len(sound)))})
        expected = extractor(sound, sampling_rate=RATE, return_tensors="np").input_features
        # The weakest amplitude that is kept is 1e-4 of the peak, whose sum both sides round by
        # some 1e-7. That is 1e-3 of it, and a feature moves by a fifth of that.
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() < 3e-4


@pytest.fixture(scope="module")
def expect():
    checkpoint = exporters.optimum() / "whisper"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(checkpoint).eval()
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(checkpoint)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(checkpoint)

    def features(sound):
        return extractor(sound, sampling_rate=RATE, return_tensors="pt").input_features

    @torch.no_grad()
    def expect(*windows, language=None, task="transcribe"):
        names = {token: name for name, token in model.generation_config.lang_to_id.items()}
        language = language or names[model.detect_language(features(windows[0])).item()]
        outputs = [model.generate(features(x), language=language, task=task)[0] for x in windows]
        return "".join(tokenizer.decode(ids, True) for ids in outputs).lstrip()

    return expect


@pytest.fixture
def whisper():
    return exporters.optimum() / "whisper-onnx"


def test_transcripts(device, whisper, expect):
    generator, texts = syclone.Generator(whisper, device), []
    for sound in (noise(2), chord(RATE)):
        for options in ({}, {"language": "de"}, {"language": "fr", "task": "translate"}):
            texts.append(generator.transcribe(sound, RATE, **options))
            assert texts[-1] == expect(sound, **options)
    assert len(set(texts)) >= 4


def test_long_and_silent_sound(whisper, expect):
    generator, sound = syclone.Generator(whisper, "cpu"), noise(5)
    expected = expect(*audio.windows(sound, 2 * RATE, RATE))
    assert "".join(generator.transcribe(sound, RATE, stream=True)) == expected
    assert generator.transcribe(np.zeros(5 * RATE), RATE) == ""
    assert generator.transcribe(np.zeros(0), 44100) == ""


def test_the_command(tmp_path, capsys, whisper, expect):
    sound = np.round(noise(1.5) * 32768) / 32768
    path = save_wav(tmp_path / "talk.wav", sound[:, None], RATE)
    assert main(["transcribe", str(whisper), str(path), "--language=de", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"text": expect(sound, language="de")}


def test_misuse(whisper):
    generator = syclone.Generator(whisper, "cpu")
    with pytest.raises(syclone.Error, match="'xx': expected one of de, en, fr"):
        generator.transcribe(chord(RATE), RATE, language="xx")
    with pytest.raises(syclone.Error, match="'sing': expected transcribe or translate"):
        generator.transcribe(chord(RATE), RATE, task="sing")
    with pytest.raises(syclone.InputError, match="has `transcribe`"):
        generator.generate("Hello")
