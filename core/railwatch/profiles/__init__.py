"""What the profile of a training job says. Its files are read in `traces`."""
