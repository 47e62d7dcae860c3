"""systemd's filter of a service's addresses, on which a group of hosts relies."""

FILTERED_ADDRESS = "127.0.0.2"  # on this host, and in no group
NO_ADDRESS_FILTER = (
    "systemd cannot filter a service's addresses here, so vLLM's internal ports would be open to "
    "the network. That takes cgroup v2 and BPF, which unprivileged containers lack. Use a whole "
    "machine or a virtual one for a group."
)
