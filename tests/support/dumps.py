"""Flight-recorder dumps, in the shape of format 2.10."""

import json
import pickle

START_NS = 1_800_000_000 * 10**9


def entry(group, sequence, operation="all_reduce", done=False, size=4, p2p=0, backend="nccl", at_s=0):
    return {
        "record_id": sequence,
        "pg_id": int(group),
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "thread_name": "python3",
        "thread_id": "23456244340032",
        "collective_seq_id": sequence,
        "p2p_seq_id": p2p,
        "op_id": sequence,
        "profiling_name": f"{backend}:{operation}",
        "time_created_ns": START_NS + int(at_s * 1e9),
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "output_sizes": [[size]],
        "output_dtypes": ["Float"],
        "state": "completed" if done and backend == "nccl" else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": None,
        "retired": done,
        "timeout_ms": 600_000,
        "is_p2p": bool(p2p),
    }


def document(entries, groups):
    config = {name: {"name": name, "desc": "", "ranks": str(list(ranks))} for name, ranks in groups.items()}
    return {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries}


def write(folder, entries_by_rank, groups, as_json=False):
    for rank, entries in entries_by_rank.items():
        dump = document(entries, {name: ranks for name, ranks in groups.items() if rank in ranks})
        data = json.dumps(dump, sort_keys=True).encode() if as_json else pickle.dumps(dump, 2)
        (folder / f"comm_lib_trace_rank_{rank}").write_bytes(data)
