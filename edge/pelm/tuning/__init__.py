"""What each strictness costs: score known samples and strangers, then count those on either side of it."""

from pelm.tuning.data import score_data
from pelm.tuning.kept import Kept, choose, score_kept
from pelm.tuning.trade import Scores, check_share, conclude

__all__ = ["Kept", "Scores", "check_share", "choose", "conclude", "score_data", "score_kept"]
