"""Small changes to bytes, text and JSON, which get further into a reader than noise does."""

from copy import deepcopy

from hypothesis import strategies as st

_ODD = [
    *(None, True, 0, 1, -1, 2, 3, 63, 2**31, 2**62, -(2**63), 2**64, 10**400, 0.5, 1e300),
    *(float("nan"), "", "x", "é\0", "\ud800", [], [[]], [1], [0, 2**62], {}, {"name": "x"}),
]


def spliced(data, original, insertions):
    """Text or bytes, with up to three stretches replaced."""
    for _ in range(data.draw(st.integers(0, 3))):
        at, length = data.draw(st.integers(0, len(original))), data.draw(st.integers(0, 8))
        original = original[:at] + data.draw(insertions) + original[at + length :]
    return original


def mutated(random, tree, is_spared=lambda _: False):
    """A copy, with one part replaced, dropped, repeated, or swapped for another of its parts."""
    root = [deepcopy(tree)]
    places = [*_places(root, is_spared)]
    (parent, key), (other, other_key) = random.choice(places), random.choice(places)
    match random.randrange(6):
        case 0 if parent is not root:
            del parent[key]
        case 1 if isinstance(parent, list):
            parent.insert(key, parent[key])
        case 2:
            parent[key] = deepcopy(other[other_key])
        case 3 if type(parent[key]) is int:
            parent[key] += random.choice([-1, 1])
        case _:
            parent[key] = deepcopy(random.choice(_ODD))
    return root[0]


def _places(parent, is_spared):
    for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(child, list | dict) and not is_spared(child):
            yield from _places(child, is_spared)
