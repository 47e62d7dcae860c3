---
argument_specs:
  main:
    short_description: Install NVIDIA's open driver, pinned
    description:
      - Installs the open kernel modules from NVIDIA's repository, with the persistence daemon, and Fabric
        Manager where there is an NVSwitch. A working driver that is new enough is left alone.
      - In a container, installs only user space, at the version of the outer host's module.
    options:
      glmserve_spec:
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      nvidia_driver_install:
        description: If false, the driver is yours to manage, and is only checked.
        type: bool
        default: true
      nvidia_driver_version:
        description:
          - A version such as C(590.48.01), or a branch such as C(580), that replaces any other.
          - If empty, a working driver from branch 580 on stays, and a host with none gets a long-term branch.
        type: str
        default: ""
      nvidia_driver_reboot:
        description: Reboot when the driver needs it. If false, the play stops and says so.
        type: bool
        default: false
      nvidia_driver_reboot_timeout:
        description: Seconds to wait for the host to come back.
        type: int
        default: 1200
      nvidia_driver_repository:
        description: NVIDIA's repository or a mirror, up to the folder that holds C(ubuntu2404/).
        type: str
        default: https://developer.download.nvidia.com/compute/cuda/repos
