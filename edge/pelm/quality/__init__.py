"""How good a store is: `review` judges what was taught, `evaluate` the answers, and `tune` the strictness."""
