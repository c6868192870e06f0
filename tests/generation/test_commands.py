"""`syclone generate` and `syclone chat`."""

import io
import json
import os
import pty
import select
import signal
import subprocess
import sys

import pytest

import syclone
from bigrams import save_folder
from syclone.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scripts = "ABCD€", "1\x1b[2J\t\x9b\n", ":OK."
    return str(save_folder(tmp_path_factory.mktemp("model"), *scripts, context=40))


@pytest.fixture
def output(folder, capsys, monkeypatch):
    def run(command, *arguments, typed="", status=0):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        assert main([command, folder, *arguments, "--device=cpu"]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


def test_generate(output, folder):
    assert output("generate", "A") == "BCD€\n"
    assert output("generate", "A", "--max-new-tokens=2") == "BC\n"
    assert output("generate", "A", "--stop=?", "--stop=CD") == "B\n"
    settings = {"temperature": 30, "top_k": 90, "top_p": 0.9, "seed": 3, "repetition_penalty": 2}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    expected = syclone.Generator(folder, "cpu").generate("A", **settings)
    assert json.loads(output("generate", "A", "--json", *flags)) == {"text": expected}


def test_a_model_cannot_control_the_terminal(output):
    assert output("generate", "1") == "\\x1b[2J\t\\x9b\n\n"
    assert json.loads(output("generate", "1", "--json")) == {"text": "\x1b[2J\t\x9b\n"}


def test_chat(output):
    assert output("chat", typed="\ufeffa\r\n\nb") == "OK.\nOK.\n"
    messages = json.loads(output("chat", "--system=c", "--json", typed="\ufeffa\r\n"))["messages"]
    assert [tuple(message.values()) for message in messages] == [
        ("system", "c"),
        ("user", "a"),
        ("assistant", "OK."),
    ]


def test_errors(output):
    assert "40" in output("generate", "?" * 41, status=1)
    assert "40" in output("chat", typed="a\n" * 9, status=1)
    assert "temperature" in output("chat", "--temperature=-1", status=1)


@pytest.fixture
def terminal(tmp_path):
    """Starts a command on a model that never ends. Gives it, and ways to read and to type."""
    endless = save_folder(tmp_path, ":XYX", context=10**6)
    ours, theirs = pty.openpty()
    started = []

    def wait_for(text):
        seen = b""
        while text not in seen:
            assert b"error" not in seen, seen
            assert select.select([ours], [], [], 60)[0], seen[-200:]
            seen += os.read(ours, 4096)

    def start(command, *arguments):
        line = [sys.executable, "-m", "syclone", command, endless, *arguments]
        line += ["--device=cpu", "--max-new-tokens=100000"]
        started.append(subprocess.Popen(line, stdin=theirs, stdout=theirs, stderr=theirs))
        return started[0], wait_for, lambda text: os.write(ours, text)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    yield start
    signal.signal(signal.SIGINT, handler)
    for process in started:
        process.kill()
        process.wait()
    os.close(ours)
    os.close(theirs)


def test_ctrl_c_ends_generate(terminal):
    process, wait_for, _ = terminal("generate", "X")
    wait_for(b"YXYX")
    process.send_signal(signal.SIGINT)
    wait_for(b"\n")
    assert process.wait(60) == 130


def test_ctrl_c_ends_an_answer_and_not_the_chat(terminal):
    process, wait_for, write = terminal("chat")
    for _ in range(2):
        wait_for(b"> ")
        write(b"Hello\n")
        wait_for(b"XYXY")
        process.send_signal(signal.SIGINT)
    wait_for(b"> ")
    write(b"\x04")
    assert process.wait(60) == 0
