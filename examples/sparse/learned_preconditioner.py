"""Learns a sparse factor L, such that CG converges fast with L Lᵀ as its preconditioner."""

import torch
from common import minimise, noise, plot, poisson

from syclone.torch import CSR

a = poisson(24)
factor = CSR((a @ a).tril(), requires_grad=True)
rows, columns, _ = factor.to_coo()
with torch.no_grad():
    factor.values.copy_((rows == columns) / 2)


def errors_of_cg(x: torch.Tensor, steps: int) -> torch.Tensor:
    """Solves for the columns of `x`, and gives the relative error after each step."""
    error, residual, direction = x, a @ x, torch.zeros_like(x)
    previous, errors = torch.ones_like(x[0]), []
    for _ in range(steps):
        z = factor @ (factor.T @ residual)
        rho = (residual * z).sum(0)
        direction = z + rho / previous * direction
        image = a @ direction
        step = rho / (direction * image).sum(0)
        error, residual, previous = error - step * direction, residual - step * image, rho
        errors.append(error.norm() / x.norm())
    return torch.stack(errors)


x = noise(a.shape[0], 1)
before = errors_of_cg(x, 50).tolist()
minimise(lambda: errors_of_cg(noise(a.shape[0], 32), 6)[-1].log(), [factor.values], 300, 0.01)

plain, learned = (
    a.solve_and_report(a @ x, "cg", preconditioner=m) for m in (None, factor @ factor.T)
)
print(f"iterations: {plain.iterations} before, {learned.iterations} after")
plot({"plain": before, "learned": errors_of_cg(x, 50).tolist()}, "steps of CG", "error")
