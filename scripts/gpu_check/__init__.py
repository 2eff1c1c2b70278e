"""The GPU check, as a bundle runs it. docs/gpu-check.md describes it."""
