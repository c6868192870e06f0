"""Finds the M on a given pattern that minimises the Frobenius norm of M A - I."""

import scipy.sparse as sp
import torch
from common import DEVICE, minimise, noise, plot, poisson

from syclone.torch import CSR

a = poisson(32)
identity = CSR(sp.eye_array(a.shape[0]), device=DEVICE)


def fit(like: CSR) -> tuple[CSR, list[float]]:
    m = CSR(0 * like, requires_grad=True)

    def loss() -> torch.Tensor:
        residual: CSR = m @ a - identity
        return residual.values.square().sum() / a.shape[0]

    losses = minimise(loss, [m.values], steps=200, lr=0.05)
    return m.detach(), losses


fits = {"pattern of A": fit(a), "of A²": fit(a @ a), "of A³": fit(a @ a @ a)}
b = noise(a.shape[0])
plain, helped = (a.solve_and_report(b, "gmres", preconditioner=m) for m in (None, fits["of A³"][0]))
print(f"iterations: {plain.iterations} before, {helped.iterations} after")
plot({name: losses for name, (_, losses) in fits.items()}, "steps", "‖MA - I‖² per row")
