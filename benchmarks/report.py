"""Races kgen against peers over a list of problems, and prints a Markdown table."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from benchmarks.race import Contender, Outcome, Problem, Race, Setting

COPY = "plain copy"
_ONE_THREAD = "kgen, 1 thread"


def _cell(outcome: Outcome | None) -> str:
    if outcome is None:
        return "-"
    time = f"{outcome.microseconds:.{0 if outcome.microseconds >= 100 else 1}f}"
    return f"{time} ({100 * outcome.share_wrong:.2g}% wrong)" if outcome.share_wrong else time


def _print_row(label: object, cells: Sequence[str]) -> None:
    print(f"| {label!s:46} | " + " | ".join(cell.rjust(10) for cell in cells) + " |", flush=True)


def compare(
    suites: Mapping[str, Sequence[Problem]],
    ours: Contender,
    peers: Mapping[str, Contender],
    setting: Setting,
    shown: Mapping[str, Contender] | None = None,
) -> dict[Problem, float]:
    """Returns each speed-up over the fastest right one of `peers`. Those in `shown` are only timed."""
    speed_ups: dict[Problem, float] = {}
    contenders = {name: (run, setting) for name, run in {"kgen": ours, **peers, **(shown or {})}.items()}
    if setting.threads > 1:
        contenders[_ONE_THREAD] = (ours, Setting(setting.target, 1))
    columns = [*contenders, "speed-up", *["scaling"] * (setting.threads > 1)]
    with Race(contenders) as race:
        for title, problems in suites.items():
            print(f"\n{title}: {setting.target}, {setting.threads} thread(s), microseconds\n")
            _print_row("", columns)
            _print_row("---", ["---:"] * len(columns))
            ratios, copy_shares = [], []
            for problem in problems:
                outcomes = race.time(problem)
                kgen = outcomes["kgen"]
                if kgen.share_wrong:
                    raise SystemExit(f"kgen is wrong on {problem}")
                right = [
                    o.microseconds for name, o in outcomes.items() if name in peers and not o.share_wrong
                ]
                ratios += [min(right) / kgen.microseconds] if right else []
                speed_ups |= {problem: ratios[-1]} if right else {}
                cells = [
                    *(_cell(outcomes.get(name)) for name in contenders),
                    f"{ratios[-1]:.2f}" if right else "-",
                ]
                if setting.threads > 1:
                    cells.append(f"{outcomes[_ONE_THREAD].microseconds / kgen.microseconds:.2f}")
                if COPY in outcomes:
                    copy_shares.append(outcomes[COPY].microseconds / kgen.microseconds)
                _print_row(problem, cells)
            if ratios:
                print(f"\nSpeed-up: geometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
            if copy_shares:
                mean, worst = geometric_mean(copy_shares), min(copy_shares)
                print(
                    f"Share of a plain copy's bytes per second: geometric mean {mean:.0%}, worst {worst:.0%}"
                )
    return speed_ups
