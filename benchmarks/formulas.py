"""Ten small models, for any library that overloads operators. `m` holds its `sin`, `exp` and so on.

Each takes six parameters near 1, and returns a result for each of `n` steps or points.
"""

import math
from typing import Any


def pendulum(p: Any, m: Any, n: int) -> list[Any]:
    """The angle of the second of two pendulums that a spring joins."""
    gravity, spring, drag, a, b, push = p
    u, v, angles = 0.0, 0.0, []
    for _ in range(n):
        pull = spring * m.sin(a - b)
        u += 0.05 * (push - gravity * m.sin(a) - pull - 0.1 * drag * u)
        v += 0.05 * (pull - gravity * m.sin(b) - 0.1 * drag * v)
        a, b = a + 0.05 * u, b + 0.05 * v
        angles.append(b)
    return angles


def epidemic(p: Any, m: Any, n: int) -> list[Any]:
    """New cases each day, among the susceptible, exposed, infected and recovered."""
    contact, onset, recovery, waning, s, i = p
    s, e, r, cases = 100 * s, 0.0, 0.0, []
    for _ in range(n):
        caught = 0.5 * contact * s * i / (s + e + i + r)
        ill, well, lapsed = 0.3 * onset * e, 0.2 * recovery * i, 0.01 * waning * r
        s, e, i, r = s - caught + lapsed, e + caught - ill, i + ill - well, r + well - lapsed
        cases.append(ill)
    return cases


def arm(p: Any, m: Any, n: int) -> list[Any]:
    """How far the tip of an arm with three joints is from a point, as the joints turn."""
    distances = []
    for k in range(n):
        x, y, angle = 0.0, 0.0, 0.0
        for length, speed in zip(p[:3], p[3:], strict=True):
            angle += speed * (k + 1) / n
            x, y = x + length * m.cos(angle), y + length * m.sin(angle)
        distances.append(m.sqrt((x - 4) ** 2 + (y - 4) ** 2))
    return distances


def peaks(p: Any, m: Any, n: int) -> list[Any]:
    """A spectrum of a Gaussian and a Lorentzian line."""
    a, centre, width, b, place, spread = p
    return [
        a * m.exp(-(((t - centre) / width) ** 2)) + b / (1 + ((t - 2 * place) / spread) ** 2)
        for t in (3 * k / n for k in range(n))
    ]


def options(p: Any, m: Any, n: int) -> list[Any]:
    """Black-Scholes prices over a range of strikes, with a smile."""
    spot, rate, level, skew, smile, years = p
    prices = []
    for k in range(n):
        strike = 0.7 + 0.6 * k / n
        moneyness = m.log(spot / strike)
        spread = 0.2 * (level + 0.3 * skew * moneyness + smile * moneyness**2) * m.sqrt(years)
        d = (moneyness + 0.03 * rate * years) / spread + spread / 2
        first, second = (0.5 + 0.5 * m.erf(z / math.sqrt(2)) for z in (d, d - spread))
        prices.append(spot * first - strike * m.exp(-0.03 * rate * years) * second)
    return prices


def volatility(p: Any, m: Any, n: int) -> list[Any]:
    """The surprise of each return of a series, under a GARCH model."""
    mean, floor, reaction, memory, variance, premium = p
    surprises = []
    for k in range(n):
        shock = (k * 7 % 11 - 5) / 3 - 0.1 * mean - 0.05 * premium * variance
        surprises.append(m.log(variance) + shock * shock / variance)
        variance = 0.1 * floor + 0.1 * reaction * shock * shock + 0.8 * memory * variance
    return surprises


def camera(p: Any, m: Any, n: int) -> list[Any]:
    """Where points of a curve fall in the picture of a turned camera with a distorting lens."""
    yaw, pitch, depth, focus, first, second = p
    columns = []
    for k in range(n):
        x, y, z = k / n - 0.5, (k / n) ** 2, 1 - k / n
        x, z = m.cos(yaw) * x + m.sin(yaw) * z, m.cos(yaw) * z - m.sin(yaw) * x
        y, z = m.cos(pitch) * y - m.sin(pitch) * z, m.sin(pitch) * y + m.cos(pitch) * z + 4 * depth
        squared = (x * x + y * y) / (z * z)
        columns.append(focus * x / z * (1 + squared * (0.1 * first + 0.01 * second * squared)))
    return columns


def orbit(p: Any, m: Any, n: int) -> list[Any]:
    """The distance of a satellite with drag, by leapfrog steps."""
    mass, drag, x, y, u, v = p
    u, v, distances = -0.6 * u, 0.6 * v, []
    for _ in range(n):
        r = m.sqrt(x * x + y * y)
        pull = mass / (r * r * r)
        u, v = u - 0.05 * (pull * x + 0.01 * drag * u), v - 0.05 * (pull * y + 0.01 * drag * v)
        x, y = x + 0.05 * u, y + 0.05 * v
        distances.append(r)
    return distances


def dose(p: Any, m: Any, n: int) -> list[Any]:
    """A drug's concentration in the blood, where its clearance saturates."""
    uptake, out, back, fastest, half, gut = p
    blood, tissue, levels = 0.0, 0.0, []
    for _ in range(n):
        absorbed, exchanged = uptake * gut, out * blood - back * tissue
        cleared = 0.3 * fastest * blood / (half + blood)
        gut, tissue = gut - 0.1 * absorbed, tissue + 0.1 * exchanged
        blood = blood + 0.1 * (absorbed - exchanged - cleared)  # += would change an array in place
        levels.append(blood)
    return levels


def neurons(p: Any, m: Any, n: int) -> list[Any]:
    """The firing rate of an excitatory population that an inhibitory one holds back."""
    own, inhibition, excitation, drive, e, i = p
    rates = []
    for _ in range(n):
        e, i = (
            e + 0.2 * (m.tanh(2 * own * e - 3 * inhibition * i + drive) - e),
            i + 0.1 * (m.tanh(2 * excitation * e) - i),
        )
        rates.append(e)
    return rates


ALL = {
    f.__name__: f
    for f in (pendulum, epidemic, arm, peaks, options, volatility, camera, orbit, dose, neurons)
}
