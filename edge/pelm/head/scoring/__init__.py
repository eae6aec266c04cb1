"""The scoring rules, by the number that a store records. docs/scoring.md gives their equations."""

from pelm.head.scoring.rule1 import Rule1
from pelm.head.scoring.rule2 import Rule2
from pelm.head.scoring.solution import Rule, Solution, span

RULES: dict[int, Rule] = {1: Rule1, 2: Rule2}
NEWEST = 2
"""The rule of a new store."""

__all__ = ["NEWEST", "RULES", "Rule", "Solution", "span"]
