"""Pipelines that nobody has tuned to: each call draws another."""

import random

WORDS = ["load", "clean", "split", "embed", "train", "score", "merge", "publish"]
WIDTH = 4


def varied(instances):
    """A random graph whose steps pass typed outputs, print, fan out, and have conditions and timeouts."""
    steps, single, left = {}, [], instances
    while left:
        name = f"{random.choice(WORDS)}_{len(steps)}"
        terms = [f"steps.{each}.outputs.n" for each in random.sample(single[-30:], min(len(single), 2))]
        value = f"({' + '.join([*terms, 'params.offset'])}) % {random.randint(2, 999)}"
        step = {
            "run": f'seq {random.randint(1, 50)}; echo "n={{{{ {value} }}}}" >> "$JOBCUBE_OUTPUTS"',
            "outputs": {"n": "integer"},
        }
        extras = {
            "env": {"LABEL": f"{{{{ params.label }}}}-{name}"},
            "when": f"{{{{ params.offset < {random.randint(10, 999)} }}}}",
            "timeout": f"{random.randint(1, 9)}h",
            "retries": random.randint(1, 3),
        }
        step |= {key: extra for key, extra in extras.items() if random.random() < 0.25}
        if left >= WIDTH and random.random() < 0.1:
            step["for_each"] = [f"shard {number}" for number in range(WIDTH)]
            step["run"] += "; echo {{ item }}"
            left -= WIDTH
        else:
            single.append(name)
            left -= 1
        steps[name] = step
    return {"name": "bench", "parallelism": 2, "params": {"offset": 7, "label": "día"}, "steps": steps}
