"""What other programs read: MQTT's topics and payloads, and the JSON of history and of runs."""
