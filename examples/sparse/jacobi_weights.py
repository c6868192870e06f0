"""Learns a weight for each of Jacobi's sweeps, by differentiating through the sweeps."""

import torch
from common import DEVICE, minimise, noise, plot, poisson

SWEEPS = 8

a = poisson(24)
scaled = a / a.diagonal()[:, None]


def sweep(weights: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
    for weight in weights:
        error = error - weight * (scaled @ error)
    return error


def history(weights: torch.Tensor, error: torch.Tensor) -> list[float]:
    norms = [1.0]
    error = error / error.norm()
    for _ in range(20):
        error = sweep(weights, error)
        norms.append(float(error.norm()))
    return norms


def loss() -> torch.Tensor:
    error = noise(a.shape[0], 16)
    for _ in range(3):
        error = sweep(logarithms.exp(), error)
    return error.square().mean().log()


logarithms = torch.linspace(-0.7, 0, SWEEPS, dtype=torch.float64, device=DEVICE).requires_grad_()
minimise(loss, [logarithms], steps=200, lr=0.1)

learned, start = logarithms.detach().exp(), noise(a.shape[0])
curves = {
    "weight 2/3": history(torch.full_like(learned, 2 / 3), start),
    "learned": history(learned, start),
}
print(f"error: {curves['weight 2/3'][-1]:.2e} before, {curves['learned'][-1]:.2e} after")
plot(curves, f"cycles of {SWEEPS} sweeps", "error")
