---
argument_specs:
  main:
    short_description: Report everything that would stop a deployment
    description:
      - Changes nothing and needs nothing installed. Lists every problem at once, with its remedy.
      - Sets C(preflight_build_jobs), the number of compilers that fit the memory which is available now.
      - Sets C(preflight_service_build_jobs), the number that each of vLLM's workers may start.
      - Sets C(preflight_gpu_bytes), the memory of the smallest GPU, or 0 without a driver.
      - Sets C(preflight_visible_devices), the GPUs to use if they are not the first ones.
      - Sets C(preflight_group_interface), the network interface that a group of hosts uses.
    options:
      glmserve_spec: &spec
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      preflight_ignore:
        description:
          - Checks to leave out, by the name in brackets in the report, and variables of your own
            that it takes for misspellings.
        type: list
        elements: str
        default: []
      preflight_probe_timeout:
        description: Seconds after which the GPU copies, or the all-reduce, count as hung.
        type: int
        default: 60
  gpu:
    short_description: Try the GPUs, once the driver and the environment are installed
    description:
      - Runs a kernel on each GPU, a copy over each pair and an all-reduce, unless the service is up.
      - Sets C(preflight_gpu_bytes) and C(preflight_visible_devices) again.
    options:
      glmserve_spec: *spec
      python_env_path:
        description: From the role C(python_env). The serving environment's folder.
        type: path
