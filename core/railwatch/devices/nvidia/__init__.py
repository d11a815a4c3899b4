"""NVIDIA GPUs: rules for NVML's readings, Xids and SXids."""
