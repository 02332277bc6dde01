"""The command line of a sweep over random programs."""

import argparse
import logging
import os
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial


def run_sweep(description, examine, option, choices, count, max_refused):
    """Give whether the sweep failed. `option` picks among `choices`, such as modes or NPUs.

    `examine(seed, chosen, shrinks)` gives the choice, the verdict's kind and a report for each.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("seeds", nargs="*", type=int, help="only these seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=count, help="how many programs")
    parser.add_argument(option, dest="chosen", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--no-shrink", action="store_true", help="do not cut failures down")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("tosagen").setLevel(logging.ERROR)
    seeds = options.seeds or range(options.first, options.first + options.count)
    counts = {choice: Counter() for choice in options.chosen}
    task = partial(examine, chosen=options.chosen, shrinks=not options.no_shrink)
    with ProcessPoolExecutor(options.workers) as pool:
        for results in pool.map(task, seeds):
            for choice, kind, report in results:
                counts[choice][kind] += 1
                if kind != "ok":
                    print(report, flush=True)
    for choice, kinds in counts.items():
        print(f"{choice}: " + ", ".join(f"{n} {kind}" for kind, n in kinds.most_common()))
    return any(
        kinds.keys() - {"ok", "refused"} or kinds["refused"] > max_refused * len(seeds)
        for kinds in counts.values()
    )
