"""Simulated drives: what a fair detector would report of signs beside a road, and which sign each box is."""

from collections import defaultdict

import numpy as np

from tsr.inference.footage import Drive
from tsr.inference.signs import Sign

NAMES = tuple(f"class {number}" for number in range(8))
WIDTH, HEIGHT, FOCUS, SIDE = 1280, 720, 1000, 0.7


def sign(x, y, size, label, score=0.9, certainty=0.95):
    probabilities = np.full(len(NAMES) + 1, (1 - certainty) / len(NAMES), np.float32)
    probabilities[label] = certainty
    box = tuple(round(value) for value in (x - size / 2, y - size / 2, x + size / 2, y + size / 2))
    return Sign(box, label, NAMES[label], score, probabilities)


def follow(sightings):
    drive = Drive(NAMES, 0.35)
    return list(drive.follow(sightings)), drive.passed


def simulate(seed, rate, poles=3):
    """Each frame's time and signs; the sign behind each (frame, box) of 20 pixels or more; and each sign's class.

    A pole has one sign or two, and may have a twin across the road. The camera sways and shakes. The detector misses
    signs, misreads small ones, and sees some that are not there.
    """
    random = np.random.default_rng(seed)
    speed, signs = random.uniform(8, 30), []
    for pole in range(poles):
        ahead, aside = 55 + 45 * pole + random.uniform(0, 15), random.uniform(3, 6)
        labels = random.integers(len(NAMES), size=random.integers(1, 3))
        for side in (1, -1)[: random.integers(1, 3)]:
            signs += [(side * aside, -1 - 0.75 * row, ahead, int(label)) for row, label in enumerate(labels)]
    sightings, truth, phase = [], {}, random.uniform(0, 6)
    for frame in range(int(signs[-1][2] / speed * rate)):
        time, seen = frame / rate, []
        shift = np.array([60 * np.sin(0.8 * time + phase), 4 * np.sin(7 * time)]) + random.normal(0, 1, 2)
        for number, (aside, up, ahead, label) in enumerate(signs):
            scale = FOCUS / max(ahead - speed * time, 0.1)
            size = SIDE * scale * random.normal(1, 0.04)
            x, y = random.normal((WIDTH / 2 + aside * scale, HEIGHT / 2 + up * scale), 0.04 * size) + shift
            if size > 14 and 0 < x < WIDTH and y > 0 and random.random() > 0.12:
                is_misread = random.random() < (0.3 if size < 22 else 0.03)
                read = int(random.integers(len(NAMES))) if is_misread else label
                score = random.uniform(0.25, 0.7) if size < 22 else random.uniform(0.6, 0.95)
                seen.append(sign(x, y, size, read, score, 0.6 if size < 22 else 0.95))
                truth[frame, seen[-1].box] = number if size >= 20 else None
        if random.random() < 0.1:
            place = random.uniform((0, 0, 16), (WIDTH, HEIGHT, 60))
            seen.append(sign(*place, int(random.integers(len(NAMES))), random.uniform(0.2, 0.6), 0.6))
        sightings.append((time, [seen[index] for index in random.permutation(len(seen))]))
    return sightings, truth, [label for *_, label in signs]


def mistakes(seed, rate):
    """How many signs there were, and how many of them did not get one track of their own with the right class.

    Last comes the number of passed signs less that of real ones.
    """
    sightings, truth, labels = simulate(seed, rate)
    frames, passed = follow(sightings)
    tracks, owners = defaultdict(set), defaultdict(set)
    for frame in frames:
        for found in frame.signs:
            if (number := truth.get((frame.frame, found.box))) is not None:
                tracks[number].add(found.track)
                owners[found.track].add(number)
    right = [
        len(tracks[number]) == 1
        and all(owners[t] == {number} and passed[t - 1].class_id == label for t in tracks[number])
        for number, label in enumerate(labels)
    ]
    return len(labels), right.count(False), len(passed) - len(labels)
