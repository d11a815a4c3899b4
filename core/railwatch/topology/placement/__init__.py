"""Where jobs fit, and what capacity faults cost."""
