"""What only a view of the whole fleet can decide: shared causes, incidents, outliers and drains."""
