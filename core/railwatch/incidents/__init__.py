"""What the monitor pages on: incidents, shared causes, lost nodes and outliers."""
