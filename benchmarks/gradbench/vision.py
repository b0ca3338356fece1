"""Bundle adjustment and hand tracking, in plain Python."""

import math
from typing import Any

import numpy as np

from engine import jacobian, jvp


def turned(points: Any, rotation: Any) -> Any:
    """Turn points about the axis `rotation`, by an angle that is its length."""
    squared = rotation @ rotation
    if squared == 0:
        return points + np.cross(rotation, points)
    angle = math.sqrt(squared)
    axis, cosine = rotation / angle, math.cos(angle)
    along = (points * axis).sum(axis=-1, keepdims=True) * axis
    return along + cosine * (points - along) + math.sin(angle) * np.cross(axis, points)


def reprojection(camera: Any, point: Any, weight: Any, feature: Any) -> Any:
    seen = turned(point - camera[3:6], camera[:3])
    flat = seen[:2] / seen[2]
    squared = flat @ flat
    distortion = 1 + squared * (camera[9] + squared * camera[10])
    return weight * (camera[6] * distortion * flat + camera[7:9] - feature)


def bundle(i: Any, j: Any, weight: Any, feature: Any, cameras: Any, points: Any) -> Any:
    """The errors of camera `i`'s observation of point `j`."""
    return reprojection(cameras[i], points[j], weight, feature), 1 - weight**2


def bundle_slopes(
    k: Any, i: Any, j: Any, weight: Any, feature: Any, cameras: Any, points: Any
) -> Any:
    """The columns and the entries of the `k`th observation's rows in the sparse Jacobian."""
    unknowns = np.concatenate([cameras[i], points[j], [weight]])
    block = jacobian(lambda u: reprojection(u[:11], u[11:14], u[14], feature))(unknowns)
    own = cameras.size + points.size + k
    columns = np.concatenate([11 * i + np.arange(11), cameras.size + 3 * j + np.arange(3), [own]])
    return columns, block, jacobian(lambda w: 1 - w**2)(weight)


def _joint(bend: Any, spread: Any) -> Any:
    """A turn about x, and then one about z."""
    c, s, C, S = math.cos(bend), math.sin(bend), math.cos(spread), math.sin(spread)
    return np.array([[C, -S * c, S * s, 0], [S, C * c, -C * s, 0], [0, s, c, 0], [0, 0, 0, 1]])


def skin(theta: Any, model: Any) -> Any:
    """The vertices of a hand: from its turn, its place, and four angles for each finger."""
    angles = np.zeros((len(model["parents"]), 2))
    for finger, (knuckle, spread, middle, tip) in enumerate(theta[6:].reshape(5, 4)):
        angles[2 + 4 * finger : 5 + 4 * finger, 0] = knuckle, middle, tip
        angles[2 + 4 * finger, 1] = spread
    bones = np.zeros((len(angles), 4, 4))
    for k, parent in enumerate(model["parents"]):
        own = model["base_relatives"][k] @ _joint(*angles[k])
        bones[k] = own if parent < 0 else bones[parent] @ own
    moves = (bones @ model["inverse_base_absolutes"])[:, :3]
    blended = np.einsum("vb,bij->vij", model["weights"], moves)
    vertices = np.einsum("vij,vj->vi", blended, model["base_positions"])
    if model["is_mirrored"]:
        vertices = vertices * [-1, 1, 1]
    return turned(vertices, theta[:3]) + theta[3:6]


def hand(theta: Any, us: Any, model: Any, matches: Any, points: Any) -> Any:
    """How far the points are from the skin: from vertices, or with `us` from within triangles."""
    vertices = skin(theta, model)
    if not len(us):
        return (points - vertices[matches]).ravel()
    a, b, c = (vertices[model["triangles"][matches, corner]] for corner in range(3))
    return (points - c - us[:, :1] * (a - c) - us[:, 1:] * (b - c)).ravel()


def hand_slopes(theta: Any, us: Any, *rest: Any) -> Any:
    """The Jacobian. Each point depends on its own two `us` alone, so those take two columns."""
    by_theta = jacobian(hand)(theta, us, *rest)
    if not len(us):
        return by_theta
    by_us = [jvp(lambda u: hand(theta, u, *rest), us, 0 * us + unit)[1] for unit in np.eye(2)]
    return np.column_stack([*by_us, by_theta])
