"""Finds a simulated source in a layered sphere, after fitting its skull's conductivity."""

import argparse
from typing import Any

import mne
import numpy as np

from syclone.science import eeg

SKULL = 2


def plot(positions: Any, estimate: Any, truth: Any, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="x, mm", ylabel="y, mm", aspect="equal")
    plane = np.isclose(positions[:, 2], truth[2])
    x, y = positions[plane, :2].T * 1e3
    cells = axes.scatter(x, y, s=120, c=estimate[plane] / estimate.max(), marker="s")
    axes.plot(*truth[:2] * 1e3, "r+", markersize=12)
    figure.colorbar(cells, label="sLORETA, over its peak")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spacing", type=float, default=0.006, help="of the mesh, in metres")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--plot", metavar="FILE", help="draws the estimate in the source's plane")
    given = parser.parse_args()
    mne.set_log_level("error")
    montage = mne.channels.make_standard_montage("biosemi64", head_size=0.09)
    info = mne.create_info(montage.ch_names, 1000, "eeg").set_montage(montage)
    sphere = mne.make_sphere_model("auto", "auto", info)
    sources = mne.setup_volume_source_space(pos=10.0, sphere=sphere, mindist=10)

    # The recording comes from MNE's analytic solution.
    analytic = mne.make_forward_solution(info, None, sources, sphere)
    positions, moment = analytic["source_rr"], np.array([0.0, 0.6, 0.8])
    place = np.linalg.norm(positions - [0.03, 0.02, 0.07], axis=1).argmin()
    data = analytic["sol"]["data"][:, 3 * place : 3 * place + 3] @ moment[:, None] * 1e-8
    evoked = mne.EvokedArray(data, info)

    head = eeg.Head.from_sphere(sphere, given.spacing)
    true = head.conductivities[SKULL]
    known = mne.Dipole([0.0], positions[[place]], [1e-8], moment[None], [100.0])
    guess = head.with_conductivities({SKULL: 2 * true})
    head = eeg.fit_conductivity(evoked, known, guess, [SKULL], device=given.device)
    print(f"skull: {head.conductivities[SKULL]:.5f} S/m, from {2 * true:.5f}; true {true:.5f}")

    forward = eeg.make_forward(info, None, sources, head, device=given.device)
    noise = mne.make_ad_hoc_cov(info)
    found = eeg.estimate_sources(
        evoked, forward, noise, method="sLORETA", blocks=True, device=given.device
    )
    gap = np.linalg.norm(positions[found.data.argmax()] - positions[place])
    print(f"the peak is {gap * 1e3:.0f} mm from the source")
    if given.plot:
        plot(positions, found.data[:, 0], positions[place], given.plot)


if __name__ == "__main__":
    main()
