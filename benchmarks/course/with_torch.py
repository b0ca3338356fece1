"""PyTorch: fused Adam, channels last, its own recurrent kernels and fused attention."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.contenders import Trial, batches

TOKENS, HEADS, LATENT, VISCOSITY = 27, 4, 20, 0.01
_relu = partial(nn.ReLU, inplace=True)


def lenet() -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2), _relu(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5), _relu(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(400, 120), _relu(), nn.Linear(120, 84), _relu(), nn.Linear(84, 10),
    )  # fmt: skip


def convnet() -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), _relu(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), _relu(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(64 * 7 * 7, 10),
    )  # fmt: skip


def makemore() -> Any:
    return nn.Sequential(
        nn.Embedding(TOKENS, 10), nn.Flatten(), nn.Linear(30, 200, bias=False),
        nn.BatchNorm1d(200), nn.Tanh(), nn.Linear(200, TOKENS),
    )  # fmt: skip


class Recurrent(nn.Module):
    def __init__(self, kind: Any, width: int, context: int) -> None:
        super().__init__()
        self.letters, self.head = nn.Embedding(TOKENS, 32), nn.Linear(width, TOKENS)
        self.core = kind(32, width, batch_first=True)

    def forward(self, tokens: Any) -> Any:
        return self.head(self.core(self.letters(tokens))[0])


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, HEADS)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Any) -> Any:
        a = self.attention
        both = functional.linear(self.first(x), a.in_proj_weight, a.in_proj_bias)
        q, k, v = both.view(*x.shape[:2], 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + a.out_proj(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.down(self.up(self.second(x)).relu())


class Transformer(nn.Module):
    def __init__(self, layers: int, width: int, context: int) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(TOKENS, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*[Block(width) for _ in range(layers)])
        self.last, self.head = nn.LayerNorm(width), nn.Linear(width, TOKENS)

    def forward(self, tokens: Any) -> Any:
        return self.head(self.last(self.blocks(self.letters(tokens) + self.places.weight)))


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode, self.code = nn.Linear(784, 400), nn.Linear(400, 2 * LATENT)
        self.decode, self.draw = nn.Linear(LATENT, 400), nn.Linear(400, 784)

    def loss(self, x: Any, _: Any) -> Any:
        mean, log_variance = self.code(self.encode(x).relu()).chunk(2, dim=1)
        z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        logits = self.draw(self.decode(z).relu())
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2
        error = functional.binary_cross_entropy_with_logits(logits, x, reduction="sum")
        return (error + divergence) / len(x)


class Burgers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(),
            nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1),
        )  # fmt: skip

    def loss(self, points: Any, forcing: Any) -> Any:
        points = points.detach().requires_grad_()
        u = self.net(points)[:, 0]
        u_x, u_t = torch.autograd.grad(u.sum(), points, create_graph=True)[0].unbind(1)
        u_xx = torch.autograd.grad(u_x.sum(), points, create_graph=True)[0][:, 0]
        return functional.mse_loss(u_t + u * u_x - VISCOSITY * u_xx, forcing)


NETWORKS: dict[str, Any] = {
    "lenet": lenet,
    "convnet": convnet,
    "rnn": partial(Recurrent, nn.RNN),
    "gru": partial(Recurrent, nn.GRU),
    "lstm": partial(Recurrent, nn.LSTM),
    "transformer": Transformer,
    "bigram": partial(nn.Embedding, TOKENS, TOKENS),
    "makemore": makemore,
    "vae": Autoencoder,
    "pinn": Burgers,
}


def course(
    network: str, sizes: Any, weights: Any, X: Any, y: Any, batch: int, epochs: int, lr: float
) -> Trial:
    torch.set_flush_denormal(True)
    model, X, y = NETWORKS[network](**sizes), torch.from_numpy(X), torch.from_numpy(y)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    if X.ndim == 4:
        model = model.to(memory_format=torch.channels_last)
        X = X.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)

    def surprise(x: Any, labels: Any) -> Any:
        return functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())

    loss_of = getattr(model, "loss", surprise)

    def run() -> float:
        for _ in range(epochs):
            total = 0.0
            for xb, yb in batches(X, y, batch, shuffle=False):
                loss = loss_of(xb, yb)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                total += loss.item()
        return total * batch / len(X)

    return Trial(run)
