"""The interface to a job scheduler, the drain and reservation policies, and Slurm."""
