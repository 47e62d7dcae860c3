"""The service's user and restrictions. The unit, the GPU probes and the tuner all run with them."""

from ...module_utils.common.records import Record

# Not here: PrivateDevices and ProtectClock hide the GPUs, MemoryDenyWriteExecute stops the kernels'
# compilers, and a SystemCallFilter would stop the binding of workers to NUMA nodes.
RESTRICTIONS = (
    "User=glmserve",
    "Group=glmserve",
    "UMask=0007",
    "CacheDirectory=glmserve/service",
    "CacheDirectoryMode=0700",
    "LimitNOFILE=1048576",
    "LimitMEMLOCK=infinity",
    "TasksMax=infinity",
    "RemoveIPC=yes",
    # NCCL and Gloo need AF_NETLINK to list interfaces.
    "RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK",
    "ProtectSystem=strict",
    "ProtectHome=read-only",
    "PrivateTmp=yes",
    "NoNewPrivileges=yes",
    "CapabilityBoundingSet=",
    "ProtectKernelTunables=yes",
    "ProtectKernelModules=yes",
    "ProtectControlGroups=yes",
    "RestrictNamespaces=yes",
    "RestrictRealtime=yes",
    "RestrictSUIDSGID=yes",
    "LockPersonality=yes",
)


def sandbox(members: list[Record], private_network: bool) -> list[str]:
    """Lines of a [Service] section. `members` are those of the host's group."""
    if not members:
        return [*RESTRICTIONS, f"PrivateNetwork={'yes' if private_network else 'no'}"]
    addresses = " ".join(member["address"] for member in members)
    return [*RESTRICTIONS, "IPAddressDeny=any", f"IPAddressAllow=127.0.0.1 ::1 {addresses}"]
