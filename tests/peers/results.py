"""A timing beside the best peer's and beside the limit, with its target."""

from dataclasses import dataclass, field

COLUMNS = ["Work", "Throng", "Best peer", "Ratio", "Limit", "Share", "Target"]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


@dataclass(frozen=True)
class Limit:
    """The core of the work, such as decoding or multiplying, done in full and with nothing else.

    A method that does less of it, as Winograd's does, can pass 100% of its rate.
    """

    name: str
    seconds: float


@dataclass(frozen=True)
class Target:
    ratio: float | None = None  # so many times as fast as the best peer
    share: float | None = None  # this much of the limit's rate
    needs_both: bool = True

    def verdict(self, ratio: float | None, share: float) -> str:
        parts = {}
        if self.ratio is not None:
            parts[f"{self.ratio:g} x"] = ratio is not None and ratio >= self.ratio
        if self.share is not None:
            parts[f"{self.share:.0%}"] = share >= self.share
        joint, test = (" and ", all) if self.needs_both else (" or ", any)
        return f"{joint.join(parts)}: {'met' if test(parts.values()) else 'MISSED'}" if parts else ""


@dataclass(frozen=True)
class Result:
    """All seconds are for the same work, on the same cores."""

    work: str
    seconds: float
    peers: dict[str, float]
    limit: Limit
    target: Target = field(default_factory=Target)

    def cells(self) -> list[str]:
        """One for each of COLUMNS."""
        share = self.limit.seconds / self.seconds
        peer, ratio = "not measured", None
        if self.peers:
            name = min(self.peers, key=self.peers.__getitem__)
            peer, ratio = f"{name}, {duration(self.peers[name])}", self.peers[name] / self.seconds
        limit = f"{self.limit.name}, {duration(self.limit.seconds)}"
        shown = "" if ratio is None else f"{ratio:.2f} x"
        return [
            self.work,
            duration(self.seconds),
            peer,
            shown,
            limit,
            f"{share:.0%}",
            self.target.verdict(ratio, share),
        ]

    def __str__(self) -> str:
        work, seconds, _, _, limit, share, target = self.cells()
        lines = [f"{work}: {seconds}"]
        for name, theirs in self.peers.items():
            lines.append(f"{name}: {duration(theirs)}; Throng is {theirs / self.seconds:.2f} x as fast")
        lines.append(f"the limit is {limit}; Throng reaches {share} of its rate")
        return "\n    ".join([*lines, f"target {target}"] if target else lines)


def table(results: list[Result]) -> str:
    """In Markdown, as docs/performance.md has it."""
    rows = [COLUMNS, ["---"] * len(COLUMNS), *(result.cells() for result in results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
