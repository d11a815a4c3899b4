"""The search for culprits, and how it reasons.

A test is as slow as the slowest part that it uses. So a good result clears every part in it, and a low one
only raises a question. Each result is compared with the same slot or rail of like nodes, by a threshold
that follows the spread between them (`scale`). Healthy parts give low results too, so the run measures how
often. A part is named when its own record is too unlikely at that rate, for a run with so many parts
(`inference`). Until then it is retested, with other partners (`planner`). A named part drains its node only
if it loses a fifth of its speed in every test, and those tests isolate it from all that it shares with other
nodes (`isolation`). Anything less is a warning, and what most nodes share is one finding (`verdicts`).

A *metric* is one kind of test. A *lane* is one GPU slot or one rail, and a collective has one nameless lane.
A *part* is a node, a switch or a link, so a GPU or a port is a node together with a lane.
"""
