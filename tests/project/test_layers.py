"""The check that keeps the C++ sources to their layers."""

import pytest

from tools.layers import MAX_FILES, crowded, faults, read_layers

LISTING = """\
src/core
src/ops core
src/backends/cpu ops
src/runtime ops
src/onnx runtime
tests/backends/toy ops
"""


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("onnx/a.cpp", '#include "core/a.hpp"\n#include <onnx/onnx_pb.h>', None),
        ("backends/cpu/a.cpp", '#include "ops/a.hpp"\n#include <hwy/highway.h>  // AVX2', None),
        ("ops/a.cpp", "// An intelligent bitmap.", None),
        ("core/a.cpp", '#include "ops/a.hpp"', "which core may not use"),
        ("runtime/a.cpp", '#include "backends/cpu/a.hpp"', "which runtime may not use"),
        ("runtime/a.cpp", "#include <google/protobuf/arena.h>", "which belongs in onnx"),
        ("ops/a.cpp", "const bool on_gpu = true;", "names 'gpu'"),
        ("elsewhere/a.cpp", "", "is in no layer"),
    ],
)
def test_a_file_keeps_to_its_layer(tmp_path, name, text, fault):
    files = {"core/a.hpp": "", "ops/a.hpp": "", "backends/cpu/a.hpp": "", name: text}
    for path, contents in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(contents)
    (tmp_path / "layers.txt").write_text(LISTING)
    found = list(faults(tmp_path, read_layers(tmp_path / "layers.txt")))
    assert [fault in line for line in found] == ([True] if fault else [])


def test_a_crowded_folder_is_named(tmp_path):
    (tmp_path / "full").mkdir()
    for number in range(MAX_FILES):
        (tmp_path / "full" / f"{number}.cpp").touch()
    assert not list(crowded(tmp_path))
    (tmp_path / "full" / "one_more.cpp").touch()
    assert ["full" in line for line in crowded(tmp_path)] == [True]
