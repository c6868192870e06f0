"""A graph convolutional network finds a synthetic graph's communities, from few labels."""

import torch
from common import DEVICE, minimise, plot
from torch import nn

from syclone.torch import CSR

NODES, CLASSES, FEATURES, LABELLED, DEGREE = 6000, 4, 16, 200, 6

# Node i belongs to community i % CLASSES, and most of its edges stay within that.
labels = torch.arange(NODES, device=DEVICE) % CLASSES
sources = torch.arange(NODES).repeat(DEGREE)
targets = torch.randint_like(sources, NODES)
stays = torch.rand(len(sources)) < 0.75
targets = torch.where(stays, targets - targets % CLASSES + sources % CLASSES, targets)
features = (torch.randn(NODES, FEATURES) + torch.eye(CLASSES, FEATURES)[labels.cpu()]).to(DEVICE)

loops = torch.arange(NODES)
rows, columns = torch.cat([sources, targets, loops]), torch.cat([targets, sources, loops])
edges = CSR.from_coo(rows, columns, torch.ones(len(rows)), (NODES, NODES), device=DEVICE)
scales = edges.sum(1).rsqrt()
adjacency = scales[:, None] * edges * scales


def train(mixing: CSR) -> list[float]:
    """Gives the error rate on the nodes without labels, step by step."""
    layers = nn.ModuleList([nn.Linear(FEATURES, 16), nn.Linear(16, CLASSES)]).to(DEVICE)
    errors = []

    def loss() -> torch.Tensor:
        scores = mixing @ layers[1]((mixing @ layers[0](features)).relu())
        errors.append(float((scores.argmax(1) != labels)[LABELLED:].float().mean()))
        return nn.functional.cross_entropy(scores[:LABELLED], labels[:LABELLED])

    minimise(loss, layers.parameters(), steps=100, lr=0.02)
    return errors


alone = CSR.from_coo(loops, loops, torch.ones(NODES), (NODES, NODES), device=DEVICE)
curves = {"without edges": train(alone), "graph convolution": train(adjacency)}
before, after = (errors[-1] for errors in curves.values())
print(f"error rate: {before:.3f} before, {after:.3f} after adding the edges")
plot(curves, "steps", "error rate")
