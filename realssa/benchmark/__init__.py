"""Scoring, results and leaderboards; the runner that produces them, and the profiler."""
