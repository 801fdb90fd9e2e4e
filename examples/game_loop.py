"""A game loop that owns the control flow, with distill learning beside it.

    python examples/game_loop.py

Eight players each steer a boat towards a buoy. The game never waits to be stepped: it asks for
actions when it needs them, and hands over the segments that have ended.
"""

import numpy as np
from gymnasium.spaces import Box

import distill

PLAYERS, ROUND_TICKS, SEGMENTS_PER_UPDATE = 8, 40, 16


class Boat:
    def __init__(self, rng):
        self.offset, self.velocity, self.ticks = rng.uniform(-1, 1, 2), np.zeros(2), 0

    def senses(self):
        return np.concatenate([self.offset, self.velocity])

    def move(self, thrust):
        self.velocity = 0.7 * self.velocity + 0.05 * thrust
        self.offset, self.ticks = self.offset + self.velocity, self.ticks + 1


def play(ticks=4000, out=None):
    rng = np.random.default_rng(0)
    with distill.SegmentTrainer(Box(-np.inf, np.inf, (4,)), Box(-1, 1, (2,)), out=out) as trainer:
        players = [(Boat(rng), trainer.segment()) for _ in range(PLAYERS)]
        ended = []
        for _ in range(ticks):
            for seat, (boat, segment) in enumerate(players):
                boat.move(segment.act(boat.senses()))
                segment.reward(-np.linalg.norm(boat.offset))
                if boat.ticks == ROUND_TICKS:
                    segment.end(boat.senses(), truncated=True)
                    ended.append(segment)
                    players[seat] = Boat(rng), trainer.segment()
            if len(ended) >= SEGMENTS_PER_UPDATE:
                iteration, ended = trainer.update(ended), []
                if iteration.number % 10 == 0:
                    print(
                        f"{iteration.steps:,} steps: return {iteration.metrics['return_mean']:.1f}"
                    )
    return trainer.run


if __name__ == "__main__":
    print("Saved in", play().path)
