"""The fault model, the ledger of open faults, and holds."""
