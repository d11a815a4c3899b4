import os

from railwatch_agent.collectors import ethernet, host, pci, rdma


def by_label(sample):
    return {device.label: device for device in sample.devices}


def test_a_port_is_read_anew_each_time_through_kept_descriptors(root):
    root.add_port("mlx5_0", pci="0000:19:00.0")
    collector = rdma.Collector(root.path)
    (port,) = collector.sample().devices
    assert (port.key, port.state, port.values["rate_gbit_per_s"]) == ("0000:19:00.0/port1", "active", 400)
    descriptors = len(os.listdir("/proc/self/fd"))
    root.port("mlx5_0", **{"counters/port_xmit_data": "25", "counters/symbol_error": "N/A (no PMA)"})
    root.set_link("mlx5_0", up=False)
    (port,) = collector.sample().devices
    assert (port.state, port.physical_state, port.values["tx_bytes_total"]) == ("down", "polling", 100)
    assert "rate_gbit_per_s" not in port.values
    assert ("symbol_error_total" in port.failed, "link_downed_total" in port.unsupported) == (True, True)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    root.remove("sys/class/infiniband/mlx5_0")
    assert collector.sample().state == "absent"
    assert len(os.listdir("/proc/self/fd")) < descriptors


def test_efa_takes_its_state_from_its_interface_and_its_bytes_as_they_are(root):
    root.add_pci("0000:4f:00.0", "0x1d0f", "0x020000", driver="efa")
    root.link("sys/class/infiniband/rdmap79s0/device", "sys/bus/pci/devices/0000:4f:00.0")
    root.pci("0000:4f:00.0", **{"net/ens32/type": "1"})
    root.set_link("rdmap79s0", up=True)
    root.port(
        "rdmap79s0", rate="100 Gb/sec (4X EDR)", **{"hw_counters/tx_bytes": "25", "hw_counters/rx_bytes": "1"}
    )
    collector, seen = rdma.Collector(root.path), []
    for state, changes in (("up", 2), ("down", 3), ("up", 4), ("up", 6)):
        root.write("sys/class/net/ens32/operstate", state)
        root.write("sys/class/net/ens32/carrier_changes", str(changes))
        (port,) = collector.sample().devices
        seen.append((port.state, port.values["carrier_losses_total"]))
    assert seen == [("active", 1), ("down", 2), ("active", 2), ("active", 3)]
    assert (port.values["tx_bytes_total"], port.failed) == (25, {})


def test_edac_is_summed_over_controllers(root):
    root.write("proc/meminfo", "")
    root.write("proc/stat", "cpu  1 0 1 9 0 0 0 0 0 0\n")
    for controller, corrected in (("mc0", "3"), ("mc1", "4")):
        root.write(f"sys/devices/system/edac/mc/{controller}/ce_count", corrected)
        root.write(f"sys/devices/system/edac/mc/{controller}/ue_count", "0")
    (device,) = host.Collector(root.path).sample().devices
    assert device.values == {"ecc_corrected_total": 7, "ecc_uncorrected_total": 0}


def test_virtual_interfaces_are_shown_only_where_there_is_no_other(root):
    def add(name, kind="1", **files):
        for file, text in {"type": kind, "operstate": "up", "statistics/rx_bytes": "5", **files}.items():
            root.write(f"sys/class/net/{name}/{file}", text)

    add("lo", kind="772")
    add("veth1", speed="-1")
    collector = ethernet.Collector(root.path)
    assert by_label(collector.sample())["veth1"].values == {"rx_bytes_total": 5}
    add("eno1", speed="25000", **{"device/vendor": "0x8086"})
    (interface,) = collector.sample().devices
    assert (interface.label, interface.values["rate_gbit_per_s"]) == ("eno1", 25)


def test_host_utilization_is_of_the_last_interval(root):
    root.write("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  1 kB\nMemAvailable:  400 kB\n")
    root.write("proc/stat", "cpu  100 0 100 9000 0 0 0 0 0 0\n")
    collector = host.Collector(root.path)
    assert collector.sample().devices[0].values == {
        "memory_total_bytes": 1024000,
        "memory_used_bytes": 614400,
    }
    root.write("proc/stat", "cpu  150 0 125 9020 5 0 0 0 0 0\n")
    assert collector.sample().devices[0].values["utilisation_percent"] == 75


def test_only_gpus_that_this_host_drives_are_counted(root):
    for address, device_class in (
        ("0000:01:00.0", "0x030200"),
        ("0000:02:00.0", "0x068000"),
        ("0000:03:00.0", "0x030200"),
    ):
        root.add_pci(address, "0x10de", device_class)
    (root.path / "sys/bus/pci/devices/0000:03:00.0/driver").symlink_to("../../drivers/vfio-pci")
    assert pci.count(root.path, "nvidia") == 1
