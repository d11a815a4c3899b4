"""Why a training job is slow."""
