"""Ascend NPUs: rules for DCMI's readings, and MindCluster's documents."""
