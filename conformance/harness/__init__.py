"""Fetches, builds, runs and judges the outside suites."""
