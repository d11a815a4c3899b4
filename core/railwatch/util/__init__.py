"""Text, names, addresses, hostlists and units."""
