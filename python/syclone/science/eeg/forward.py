"""The lead field, and fitting conductivities by its gradient.

By reciprocity, a dipole's potential at an electrode is its moment times the gradient of the
potential that a current into that electrode makes. So each electrode costs one solve.
"""

from collections.abc import Sequence
from typing import Any

import mne
import numpy as np
import scipy.optimize

from syclone import ops
from syclone.ops import Value
from syclone.science.eeg import elements
from syclone.science.eeg.heads import Head
from syclone.science.programs import Array, Gradient, run_once
from syclone.sparse import Multigrid

_TOLERANCE = 1e-8
_MULTIGRID = Multigrid(strength=0.5)  # Thin layers couple far more strongly across than along.
_MAX_FACTOR = 100


class LeadField:
    """A traced function of the tissues' conductivities, which gives [source, axis, electrode].

    Positions and axes are in the head's frame. Potentials are against their mean over the scalp.
    """

    def __init__(self, head: Head, info: Any, sources: Array, trans: Any) -> None:
        to_mesh = np.eye(4) if head.frame == "head" else trans["trans"]
        self._rotation = to_mesh[:3, :3]
        positions, sources = (
            x @ self._rotation.T + to_mesh[:3, 3] for x in (_positions_of(info), sources)
        )
        self._stiffness = elements.stiffness(head)
        self._electrodes, self._mean = elements.electrodes(head, positions, info["ch_names"])
        self._gradients = elements.gradients(head, sources)

    def __call__(self, conductivities: Value) -> Any:
        matrix = ops.einsum("ijt,t->ij", self._stiffness, conductivities)
        currents = ops.to_dense(self._electrodes) - self._mean[:, None]
        potentials = ops.solve(
            matrix, currents, "cg", preconditioner=_MULTIGRID, tolerance=_TOLERANCE
        )
        fields = ops.reshape(
            ops.constant(self._gradients) @ potentials, [-1, 3, self._electrodes.shape[1]]
        )
        return self._rotation.T @ fields


def _positions_of(info: Any) -> Array:
    return np.array([channel["loc"][:3] for channel in info["chs"]])


def _head_to_mri(head: Head, trans: Any) -> Any:
    if trans is None and head.frame == "mri":
        raise ValueError("the head is in MRI coordinates: give `trans`, as a Transform or its file")
    if trans is None:
        return mne.Transform("head", "mri")
    given = trans if isinstance(trans, mne.Transform) else mne.read_trans(trans)
    for way in (given, mne.transforms.invert_transform(given)):
        if way == mne.Transform("head", "mri", way["trans"]):
            return way
    raise ValueError(
        f"trans leads from {given.from_str} to {given.to_str}: expected the head and the MRI"
    )


def _eeg_of(info: Any, exclude: Any) -> Any:
    picks = mne.pick_types(info, eeg=True, exclude=exclude)
    if not len(picks):
        raise ValueError("there are no EEG channels")
    eeg = mne.pick_info(info, picks)
    positions = _positions_of(eeg)
    if (is_missing := ~np.isfinite(positions).all(1) | ~positions.any(1)).any():
        raise ValueError(
            f"the electrode {eeg['ch_names'][is_missing.argmax()]} has no position: set a montage"
        )
    return eeg


def make_forward(info: Any, trans: Any, src: Any, head: Head, *, device: str = "auto") -> Any:
    """As `mne.make_forward_solution`, for the EEG channels, with a `Head` as the conductor."""
    info, trans = _eeg_of(info, ()), _head_to_mri(head, trans)
    # MNE offers no other way to make a `Forward`. This sphere holds every source.
    stand_in = mne.make_sphere_model((0, 0, -1), 3.0, verbose="error")
    forward = mne.make_forward_solution(info, trans, src, stand_in, meg=False, verbose="error")
    lead_field = LeadField(head, info, forward["source_rr"], trans)
    fields = run_once(
        lead_field, device, conductivities=np.array(list(head.conductivities.values()))
    )
    forward["sol"]["data"] = fields.reshape(-1, len(info["chs"])).T.copy()
    forward["_orig_sol"] = forward["sol"]["data"].copy()
    return forward


def fit_conductivity(
    evoked: Any,
    dipoles: Any,
    head: Head,
    tissues: Sequence[Any],
    trans: Any = None,
    *,
    known_moments: bool = False,
    device: str = "auto",
) -> Head:
    """The head whose `tissues` best explain `evoked` by an `mne.Dipole` at each of its own times.

    Unless the dipoles have `known_moments`, those are fitted too, and only the positions count.
    """
    labels, info = list(head.conductivities), _eeg_of(evoked.info, "bads")
    head.with_conductivities(dict.fromkeys(tissues, 1.0))  # It knows the tissues, or says so.
    is_free = np.array([label in tissues for label in labels])
    if not is_free.any() or (is_free.all() and not known_moments):
        raise ValueError("expected some tissues, and not all unless the moments are known")
    if any(
        x["active"] and x["kind"] != mne.io.constants.FIFF.FIFFV_PROJ_ITEM_EEG_AVREF
        for x in info["projs"]
    ):
        raise ValueError("projections other than the average reference have changed the data")
    samples = evoked.time_as_index(dipoles.times, use_rounding=True)
    if samples.min() < 0 or samples.max() >= len(evoked.times):
        raise ValueError("the dipoles' times lie outside the evoked response")
    data = evoked.get_data(info["ch_names"])[:, samples].T
    data = data - data.mean(1, keepdims=True)
    if not 0 < (size := np.linalg.norm(data)) < np.inf:
        raise ValueError("the evoked response is flat, or not finite")
    lead_field = LeadField(head, info, dipoles.pos, _head_to_mri(head, trans))
    start = np.array(list(head.conductivities.values()))

    def misfit(changes: Value) -> Any:
        """The logarithm of the share of the data that is not explained."""
        fields = lead_field(start * ops.exp(changes @ np.eye(len(labels))[is_free]))
        fields = fields - ops.mean(fields, 2, keepdims=True)
        if known_moments:
            moments = (dipoles.amplitude[:, None] * dipoles.ori)[..., None]
        else:
            moments = ops.solve(fields @ ops.transpose(fields, [0, 2, 1]), fields @ data[..., None])
        return ops.log(ops.sum(((ops.sum(fields * moments, 1) - data) / size) ** 2) + 1e-4)

    count, limit = int(is_free.sum()), np.log(_MAX_FACTOR)
    slope = Gradient(misfit, "changes", device, changes=("float64", [count]))
    found = scipy.optimize.minimize(
        lambda x: tuple(slope(changes=x)),
        np.zeros(count),
        jac=True,
        bounds=[(-limit, limit)] * count,
        options={"gtol": 1e-2, "ftol": 1e-5, "maxfun": 100},
    )
    if not found.success or abs(found.x).max() >= limit:
        raise ValueError(
            f"the data settle no conductivity within a factor of {_MAX_FACTOR} of the first"
        )
    fitted = [label for label in labels if label in tissues]
    return head.with_conductivities(
        dict(zip(fitted, start[is_free] * np.exp(found.x), strict=True))
    )
