"""Corpora + scene → recipe → stems. Sampling decides everything and reads no audio; rendering decides nothing."""
