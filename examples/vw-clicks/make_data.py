"""Write made-up ad impressions to clicks.vw. A click depends on how well the user and the ad go together."""

import math
import random
from pathlib import Path

IMPRESSIONS, SEGMENTS, TOPICS = 100_000, 30, 20

chance = random.Random(0)
affinity = [[chance.gauss(-1, 1.5) for _ in range(TOPICS)] for _ in range(SEGMENTS)]
with Path(__file__).with_name("clicks.vw").open("w") as file:
    for _ in range(IMPRESSIONS):
        segment, topic, slot = chance.randrange(SEGMENTS), chance.randrange(TOPICS), chance.randrange(4)
        clicked = chance.random() < 1 / (1 + math.exp(0.3 * slot - affinity[segment][topic]))
        print(f"{1 if clicked else -1} |user segment{segment} |ad topic{topic} |page slot{slot}", file=file)
