"""Why a job died or hangs: from its logs, its flight-recorder dumps and its nodes' faults."""
