"""Health checks: plans, measurements and reports."""
