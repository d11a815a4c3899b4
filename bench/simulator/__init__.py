"""Simulated GPU clusters, on which the real `check run` is driven and scored.

It is written from how fabrics and hardware behave, and imports nothing of the search. It sees only the tasks
that agents would be sent. Every rate is assumed, unless a comment beside it names a source.
"""
