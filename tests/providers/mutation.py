"""Damages JSON data at random."""

import copy

JUNK = [None, 0, -1, 1.5, True, "", "x", "{", [], {}, [None], {"type": "x"}]


def mutated(data, rng):
    """A copy of `data` with up to three values removed, replaced or repeated."""
    data = copy.deepcopy(data)
    for _ in range(rng.randint(1, 3)):
        if not (places := list(_places(data))):
            break
        holder, key = rng.choice(places)
        roll = rng.random()
        if roll < 0.3:
            del holder[key]
        elif roll < 0.5 and isinstance(holder, list):
            holder.insert(rng.randrange(len(holder)), copy.deepcopy(holder[key]))
        else:
            holder[key] = copy.deepcopy(rng.choice(JUNK))
    return data


def _places(data):
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from _places(data[key])
