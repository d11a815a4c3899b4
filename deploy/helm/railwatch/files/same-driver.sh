# A container keeps the NVIDIA libraries and device files that it started with. This fails, so that the kubelet
# restarts the agent, once another driver is ready than at the first run. It passes while no driver is ready,
# since NVIDIA's runtime could not start the container then.
validations=/proc/1/root/run/nvidia/validations
version=`cat /sys/module/nvidia/version 2>/dev/null`
ready=`stat -c %Y $validations/toolkit-ready 2>/dev/null`
[ -e /tmp/first-driver ] || echo "$version $ready" >/tmp/first-driver
[ -n "$version" ] || exit 0
[ -n "$ready" ] || [ ! -d $validations ] || exit 0
[ "$version $ready" != "`cat /tmp/first-driver`" ] || exit 0
echo "NVIDIA's driver $version has become ready since the agent's container started"
exit 1
