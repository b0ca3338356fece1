"""Attention: each position takes a weighted mean of the others."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from engine import softmax, values
from nn.layers.dropout import dropout
from nn.layers.linear import Linear, linear
from nn.layers.options import Seed, Standard, noise, share, uniform, whole
from nn.layers.samples import shaped


class MultiheadAttention(Standard):
    """Each head averages the values, weighted by how well their keys match the query.

    A mask is True where attention is not allowed, or else numbers that are added to the scores.

    >>> x = np.ones((3, 4))
    >>> mixed, shares = MultiheadAttention(4, 2)(x, x, x, is_causal=True)
    >>> shares.data[1]
    array([0.5, 0.5, 0. ])
    """

    only_for_training = ("dropout",)

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True,
        *, kdim: int | None = None, vdim: int | None = None, batch_first: bool = False,
        seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        self.embed_dim = width = whole("embed_dim", embed_dim)
        self.num_heads = whole("num_heads", num_heads)
        if width % num_heads:
            raise ValueError(f"{num_heads} heads must divide embed_dim, which is {width}")
        self.kdim = None if kdim in (None, width) else whole("kdim", kdim)
        self.vdim = None if vdim in (None, width) else whole("vdim", vdim)
        self.dropout, self.bias = share("dropout", dropout), bool(bias)
        self.batch_first = bool(batch_first)  # one sample has no batch axis, so it changes nothing
        self.rng = noise(seed)

        def xavier(rows: int, columns: int, label: str) -> Any:
            return uniform(self.rng, math.sqrt(6 / (rows + columns)), (rows, columns), label, dtype)

        if self.kdim or self.vdim:
            self.q_proj_weight = xavier(width, width, "query")
            self.k_proj_weight = xavier(width, self.kdim or width, "key")
            self.v_proj_weight = xavier(width, self.vdim or width, "value")
        else:
            self.in_proj_weight = xavier(3 * width, width, "w")
        self.in_proj_bias: Any = values(np.zeros(3 * width), "b", dtype) if bias else None
        self.out_proj = Linear(width, width, bias, seed=self.rng, dtype=dtype)
        if bias:
            self.out_proj.bias = values(np.zeros(width), "b", dtype)

    def __call__(
        self, query: Any, key: Any, value: Any, key_padding_mask: Any = None,
        need_weights: bool = True, attn_mask: Any = None, average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> Any:  # fmt: skip
        width, heads = self.embed_dim, self.num_heads
        query = shaped(self, query, "queries", width, name="a query")
        key = shaped(self, key, "keys", self.kdim or width, name="a key")
        value = shaped(self, value, len(key), self.vdim or width, name="a value")
        q, k, v = self._projected(query, key, value)
        scores = np.einsum("qhd,khd->hqk", q, k) * (width // heads) ** -0.5
        if attn_mask is None and is_causal:
            attn_mask = np.arange(len(key)) > np.arange(len(query))[:, None]
        if attn_mask is not None:
            wanted = scores.shape if np.ndim(attn_mask) > 2 else scores.shape[1:]
            scores = _masked(scores, shaped(self, attn_mask, *wanted, name="an attn_mask"))
        if key_padding_mask is not None:
            padding = shaped(self, key_padding_mask, len(key), name="a key_padding_mask")
            scores = _masked(scores, padding)
        shares = dropout(softmax(scores, axis=-1), self.dropout if self.training else 0, self.rng)
        mixed = self.out_proj(np.einsum("hqk,khd->qhd", shares, v).reshape(len(query), width))
        if not need_weights:
            return mixed, None
        return mixed, shares.mean(axis=0) if average_attn_weights else shares

    def _projected(self, query: Any, key: Any, value: Any) -> list[Any]:
        """Return queries, keys and values, each of shape (positions, heads, numbers in a head)."""
        if self.kdim or self.vdim:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        else:
            weights = np.split(self.in_proj_weight, 3)
        biases = np.split(self.in_proj_bias, 3) if self.bias else [None, None, None]
        return [
            linear(query, weights[0], biases[0]).reshape(len(query), self.num_heads, -1),
            linear(key, weights[1], biases[1]).reshape(len(key), self.num_heads, -1),
            linear(value, weights[2], biases[2]).reshape(len(value), self.num_heads, -1),
        ]


def _masked(scores: Any, mask: Any) -> Any:
    if mask.dtype.kind in "iu":
        raise TypeError(
            "a mask of integers could mean either thing. Give bools that are True where attention "
            "is not allowed, or floats to add to the scores."
        )
    return np.where(mask, -math.inf, scores) if mask.dtype.kind == "b" else scores + mask
