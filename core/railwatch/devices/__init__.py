"""The rules for each kind of device, and the registry of accelerator vendors."""
