"""`railwatch-authority`: the certificate authority of a cluster that the Helm chart has installed.

It runs beside the monitor, in a container of its own. So the monitor's process has no access to the CA's key,
and a fleet that enrolls all at once takes none of its time.
"""
