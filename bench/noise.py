"""How well stagnation tells work from noise: `python bench/noise.py`. A seeded simulation on the core itself."""

import random

from loopguard.core import events
from loopguard.core.caps import Caps
from loopguard.core.guards import Moment
from loopguard.core.judge import judge
from loopguard.core.progress.sampling import FirstReading, sample
from loopguard.core.state import RunState

NOISES = {
    "normal": lambda chance: chance.gauss(0, 0.05),
    "uniform": lambda chance: chance.uniform(-0.05, 0.05),
}


def run(seed, gain, direction, noise):
    """The reason why a run of ten turns stops, and at which cycle."""
    chance, state = random.Random(seed), RunState()
    caps = Caps(turns=10, stagnation=3, progress="measure", direction=direction)
    factor = 1 + gain if direction == "up" else 1 - gain

    def add(event):
        state.apply(events.Record(event, 0, 0))

    def read():
        return 100 * factor**state.cycles * (1 + NOISES[noise](chance))

    add(events.RunStarted("run", "/project", "default", ["agent"], caps._asdict()))
    while True:
        value, readings, spread = sample(FirstReading(read(), "number"), read, state.evidence)
        add(events.Checked(value, unit="number", readings=readings, spread=spread))
        if ended := judge(state, Moment(0, 0)):
            return ended.reason, state.cycles
        add(events.CycleStarted(state.cycles + 1))
        add(events.CycleEnded(0))


def shares(runs, direction, noise):
    """Of idle agents, those stopped at the third cycle; of agents that gain 15% a cycle, those stopped at all."""
    idle = sum(run(seed, 0, direction, noise) == ("stagnation", 3) for seed in range(runs))
    working = sum(run(seed, 0.15, direction, noise)[0] == "stagnation" for seed in range(runs))
    return idle / runs, working / runs


if __name__ == "__main__":
    for noise in NOISES:
        for direction in ("up", "down"):
            idle, working = shares(2000, direction, noise)
            print(f"{noise} 5% noise, {direction}: idle stopped at cycle 3 {idle:.1%}, working stopped {working:.1%}")
