"""Minimum-norm estimates. With the whitened, weighted lead field G and L L' = G G' + lambda2 I, the
sources are G' inverse(L L') times the whitened data."""

from typing import Any

import mne
import numpy as np

from syclone import ops
from syclone.ops import Value
from syclone.science.programs import Array, add_to_diagonal, run_once

_METHODS = ("MNE", "dSPM", "sLORETA")
_KINDS = {"surface": mne.SourceEstimate, "mixed": mne.MixedSourceEstimate}


def _weigh_sources(forward: Any, info: Any, loose: Any, depth: float | None) -> tuple[Any, Array]:
    """Gives the lead field in the orientations that count, and each column's prior variance."""
    was_fixed = mne.forward.is_fixed_orient(forward)
    if not was_fixed:
        forward = mne.convert_forward_solution(forward, surf_ori=True)
    prior = (
        mne.forward.compute_depth_prior(forward, info, depth, limit_depth_chs=True)
        if depth
        else np.ones(forward["sol"]["ncol"])
    )
    if was_fixed:
        return forward, prior
    if loose == 0:
        return mne.convert_forward_solution(forward, surf_ori=True, force_fixed=True), prior[2::3]
    return forward, prior * mne.forward.compute_orient_prior(forward, loose)


def estimate_sources(
    evoked: Any,
    forward: Any,
    noise_cov: Any,
    lambda2: float = 1 / 9,
    method: str = "dSPM",
    *,
    loose: float | str = "auto",
    depth: float | None = 0.8,
    blocks: bool = False,
    device: str = "auto",
) -> Any:
    """As MNE's `make_inverse_operator` and `apply_inverse`, for "MNE", "dSPM" or "sLORETA".

    `loose=0` fixes the orientations. MNE divides a free source by one deviation. With `blocks`, its
    3 x 3 covariance standardises it, which sLORETA needs in order to find it exactly.
    """
    if method not in _METHODS or (blocks and method == "MNE"):
        raise ValueError(f"method is {method!r}: expected one of {list(_METHODS[blocks:])}")
    if not 0 < lambda2 < np.inf:
        raise ValueError(f"lambda2 is {lambda2}: expected a positive number")
    with mne.use_log_level("warning"):
        usable = set(forward["sol"]["row_names"]) & set(noise_cov.ch_names) - set(noise_cov["bads"])
        evoked = evoked.copy().pick("eeg", exclude="bads")
        names = [name for name in evoked.ch_names if name in usable]
        if len(names) < 2:
            raise ValueError(
                "the response, the lead field and the covariance share under two EEG channels"
            )
        evoked.pick(names)
        # The lead field and the data must have one reference.
        average = mne.io.constants.FIFF.FIFFV_PROJ_ITEM_EEG_AVREF
        if not any(x["kind"] == average for x in evoked.info["projs"]):
            evoked.set_eeg_reference(projection=True)
        forward, prior = _weigh_sources(
            mne.pick_channels_forward(forward, names), evoked.info, loose, depth
        )
        whitener = mne.cov.compute_whitener(noise_cov, evoked.info, pca=True)[0]
    if not np.isfinite(evoked.data).all():
        raise ValueError("the evoked response has an infinity or a NaN")
    sources = forward["nsource"]

    def estimate(gain: Value, whitener: Value, prior: Value, data: Value) -> Any:
        gain = whitener @ gain * ops.sqrt(prior)
        scale = ops.sqrt(whitener.shape[0] / ops.sum(gain * gain))
        gain, deviations = gain * scale, ops.sqrt(prior) * scale
        factor = ops.cholesky(add_to_diagonal(gain @ gain.T, lambda2))
        halfway = ops.solve_triangular(factor, gain)
        kernel = ops.solve_triangular(factor.T, halfway, lower=False)

        def by_source(x: Value) -> Value:
            return ops.reshape((x * deviations).T, [sources, -1, whitener.shape[0]])

        rows = by_source(kernel)
        if method != "MNE":
            # Times its transpose, this is the estimate's covariance.
            spread = (
                rows if method == "dSPM" else by_source(halfway) / lambda2**0.5
            ) / evoked.nave**0.5
            if blocks:
                rows = ops.solve_triangular(
                    ops.cholesky(spread @ ops.transpose(spread, [0, 2, 1])), rows
                )
            else:
                rows = rows / ops.sqrt(ops.sum(spread * spread, (1, 2), keepdims=True))
        currents = rows @ (whitener @ data)
        return (
            currents[:, 0] if currents.shape[1] == 1 else ops.sqrt(ops.sum(currents * currents, 1))
        )

    feeds = {
        "gain": forward["sol"]["data"],
        "whitener": whitener,
        "prior": prior,
        "data": evoked.data,
    }
    values = run_once(estimate, device, **{name: np.float64(x) for name, x in feeds.items()})
    src = forward["src"]
    return _KINDS.get(src.kind, mne.VolSourceEstimate)(
        values,
        [x["vertno"] for x in src],
        evoked.times[0],
        1 / evoked.info["sfreq"],
        src[0].get("subject_his_id"),
    )
