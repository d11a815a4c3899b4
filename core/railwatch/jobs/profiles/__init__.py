"""The analysis of a training job's profile."""
