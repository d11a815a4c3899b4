"""Jobs that run on a node, and the devices that they hold. Pure."""
