"""Lead fields and source estimates, against MNE's."""

import functools
import sys

import mne
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from paths import EXAMPLES
from processes import output_of
from syclone.science import eeg

mne.set_log_level("error")
MONTAGE = mne.channels.make_standard_montage("biosemi32", head_size=0.09)
INFO = mne.create_info(MONTAGE.ch_names, 1000, "eeg").set_montage(MONTAGE)
SPHERE = mne.make_sphere_model("auto", "auto", INFO)
SOURCES = mne.setup_volume_source_space(pos=20.0, sphere=SPHERE, mindist=10)
ANALYTIC = mne.make_forward_solution(INFO, None, SOURCES, SPHERE)
SKULL = 2


@functools.cache
def sphere(spacing):
    return eeg.Head.from_sphere(SPHERE, spacing)


def errors(found, wanted):
    """Of each source, under the average reference."""
    a, b = (x["sol"]["data"].reshape(32, -1, 3) for x in (found, wanted))
    a, b = a - a.mean(0), b - b.mean(0)
    return np.sqrt(((a - b) ** 2).sum((0, 2)) / (b**2).sum((0, 2)))


def recording(times=4):
    rng = np.random.default_rng(0)
    evoked = mne.EvokedArray(rng.normal(0, 1e-6, (32, times)), INFO, tmin=-0.002, nave=5)
    evoked.info["bads"] = ["Cz"]
    mixing = rng.normal(0, 1e-7, (32, 100))
    noise = mne.Covariance(mixing @ mixing.T, INFO.ch_names, [], [], 100)
    return evoked.set_eeg_reference(projection=True), noise


def test_the_lead_field_of_a_layered_sphere(device):
    found = eeg.make_forward(INFO, None, SOURCES, sphere(0.006), device=device)
    assert errors(found, ANALYTIC).max() < 0.03


def test_a_grid_in_mri_coordinates():
    layers = mne.make_sphere_model(SPHERE["r0"], 0.09, relative_radii=(0.8, 1), sigmas=(0.33, 0.1))
    sources = mne.setup_volume_source_space(pos=20.0, sphere=layers, mindist=15)
    wanted = mne.make_forward_solution(INFO, None, sources, layers)
    to_mri = np.eye(4)
    to_mri[:3] = np.column_stack(
        [Rotation.from_rotvec([0.3, 0.5, 0.1]).as_matrix(), [0.01, 0, -0.02]]
    )
    radii = 0.004 * np.linalg.norm(np.indices([46] * 3) - 22.5, axis=0)
    affine = np.diag([0.004, 0.004, 0.004, 1])
    affine[:3, 3] = mne.transforms.apply_trans(to_mri, SPHERE["r0"]) - 0.09
    head = eeg.Head.from_grid(
        np.select([radii < 0.072, radii < 0.09], [7, 3]), affine, {7: 0.33, 3: 0.1}
    )
    sources[0]["rr"] = mne.transforms.apply_trans(to_mri, sources[0]["rr"])
    found = eeg.make_forward(
        INFO, mne.Transform("head", "mri", to_mri), sources, head, device="cpu"
    )
    assert errors(found, wanted).max() < 0.06  # Voxels make a staircase of the scalp.


@pytest.mark.parametrize("method", ["MNE", "dSPM", "sLORETA"])
@pytest.mark.parametrize(("loose", "depth"), [("auto", 0.8), (1.0, None), (0.2, 0.8), (0, 0.8)])
def test_estimates_equal_mnes(device, method, loose, depth):
    (evoked, noise), forward = recording(), ANALYTIC
    if loose in (0, 0.2):
        points = ANALYTIC["source_rr"]
        normals = np.random.default_rng(0).normal(size=points.shape)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        sources = mne.setup_volume_source_space(pos={"rr": points, "nn": normals})
        forward = mne.make_forward_solution(INFO, None, sources, SPHERE)
    inverse = mne.minimum_norm.make_inverse_operator(evoked.info, forward, noise, loose, depth)
    wanted = mne.minimum_norm.apply_inverse(evoked, inverse, 0.2, method)
    found = eeg.estimate_sources(
        evoked, forward, noise, 0.2, method, loose=loose, depth=depth, device=device
    )
    assert (type(found), found.tmin, found.tstep) == (type(wanted), wanted.tmin, wanted.tstep)
    np.testing.assert_array_equal(found.vertices, wanted.vertices)
    # MNE keeps a fixed orientation's lead field in float32.
    np.testing.assert_allclose(found.data, wanted.data, atol=1e-6 * abs(wanted.data).max())


def test_sloreta_finds_every_noiseless_source(device):
    count = ANALYTIC["nsource"]
    moments = np.random.default_rng(0).normal(0, 1e-8, (count, 3))
    evoked = mne.EvokedArray((ANALYTIC["sol"]["data"].reshape(32, count, 3) * moments).sum(2), INFO)
    found = eeg.estimate_sources(
        evoked, ANALYTIC, recording()[1], method="sLORETA", blocks=True, device=device
    )
    assert found.data.argmax(0).tolist() == list(range(count))


@pytest.mark.parametrize(("factor", "known_moments"), [(0.5, False), (2, True)])
def test_the_skulls_conductivity_is_recovered(factor, known_moments):
    places = np.argsort(ANALYTIC["source_rr"][:, 2])[[-1, -9, -30]]
    data = 1e-8 * ANALYTIC["sol"]["data"][:, 3 * places]
    dipoles = mne.Dipole(
        np.arange(3) / 1000, ANALYTIC["source_rr"][places], [1e-8] * 3, [[1, 0, 0]] * 3, [100] * 3
    )
    true = sphere(0.006).conductivities[SKULL]
    start = sphere(0.006).with_conductivities({SKULL: factor * true})
    head = eeg.fit_conductivity(
        mne.EvokedArray(data, INFO),
        dipoles,
        start,
        [SKULL],
        known_moments=known_moments,
        device="cpu",
    )
    assert head.conductivities[SKULL] == pytest.approx(true, 0.05)


def test_a_forward_solution_is_saved_whole(tmp_path):
    found = eeg.make_forward(INFO, None, SOURCES, sphere(0.02), device="cpu")
    found.save(tmp_path / "own-fwd.fif")
    assert errors(mne.read_forward_solution(tmp_path / "own-fwd.fif"), found).max() < 1e-6


def test_refusals():
    head = sphere(0.02)
    mesh = head.points, head.tetrahedra, head.tissue_numbers, head.conductivities
    unplaced = mne.create_info(INFO.ch_names, 1000, "eeg")
    far = mne.setup_volume_source_space(pos={"rr": np.array([[0, 0, 0.2]]), "nn": np.eye(3)[:1]})
    for make, message in [
        (lambda: eeg.Head(head.points * 1000, *mesh[1:]), "in metres"),
        (lambda: eeg.Head(mesh[0], head.tetrahedra + 1, *mesh[2:]), "numbers from 0"),
        (lambda: eeg.Head(*mesh[:3], {0: 1}), "no conductivity"),
        (lambda: head.with_conductivities({SKULL: 0}), "positive"),
        (lambda: eeg.make_forward(INFO, None, SOURCES, eeg.Head(*mesh)), "give `trans`"),
        (
            lambda: eeg.make_forward(
                INFO, None, SOURCES, eeg.Head(head.points / 2, *mesh[1:], frame="head")
            ),
            "from the scalp",
        ),
        (lambda: eeg.make_forward(unplaced, None, SOURCES, head), "set a montage"),
        (lambda: eeg.make_forward(INFO, None, far, head), "outside the head"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_the_example(tmp_path):
    printed = output_of(
        sys.executable, EXAMPLES / "eeg.py", "--spacing", "0.01", "--plot", tmp_path / "peak.png"
    )
    assert "the peak is 0 mm from the source" in printed
    assert (tmp_path / "peak.png").read_bytes().startswith(b"\x89PNG")
