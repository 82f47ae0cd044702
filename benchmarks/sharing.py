"""Time a run alone and two at once, and alone with OpenMP left to spin as it does by default.

TSR_DATA=path/to/pickles python benchmarks/sharing.py [--repeats 3] [OVERRIDE...]
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor

from timing import measure, spread

from tsr.cli.tables import print_rows

LENET = ["model=lenet", "preprocessing=clahe4", "trainer.max_epochs=20"]
USUAL = "from tsr.cli.main import main; main()"
SPINNING = f"import sys; sys.modules['tsr.training.spinning'] = type('', (), {{'spin_only_when_alone': int}}); {USUAL}"
CASES = {"alone": (USUAL, 1), "alone, always spinning": (SPINNING, 1), "two at once": (USUAL, 2)}


def seconds(program: str, count: int, overrides: list[str]) -> float:
    """Until the last of the commands has ended."""

    def one(_: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return measure(["-c", program, "train", *overrides], folder).seconds

    with ThreadPoolExecutor(count) as pool:
        return max(pool.map(one, range(count)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", default=LENET, metavar="OVERRIDE")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    seconds(USUAL, 1, [*options.overrides, "trainer.max_epochs=1"])  # Numba compiles once after an install
    rounds = [{name: seconds(*case, options.overrides) for name, case in CASES.items()} for _ in range(options.repeats)]
    print_rows([
        {"commands": name, "seconds": spread([times[name] for times in rounds], 1)}
        | {"× alone": spread([times[name] / times["alone"] for times in rounds])}
        for name in CASES
    ])  # fmt: skip


if __name__ == "__main__":
    main()
