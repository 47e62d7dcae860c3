---
argument_specs:
  main:
    short_description: Build the Python environment from a hashed lock
    description:
      - Creates the user C(glmserve). Builds the environment again if a file in it is gone or has changed.
      - Sets C(python_env_path), the environment's folder.
    options:
      glmserve_spec:
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      preflight_build_jobs:
        description: From the role C(preflight). Compilers for packages that are built from source.
        type: int
        default: 1
      cuda_toolkit_home:
        description: From the role C(cuda_toolkit). The service's toolkit.
        type: str
        default: ""
      python_env_lock:
        description: The hashed requirements, on the controller. By default the shipped lock, with vLLM 0.36.0.
        type: path
      python_env_python:
        description: An interpreter on the host. By default the system's, or uv's own 3.12 where that is older than 3.11.
        type: str
        default: ""
      python_env_vllm_wheel:
        description: A vLLM wheel of your own, on the controller. It replaces the lock's; its dependencies stay the lock's.
        type: str
        default: ""
      python_env_wheel_folder:
        description: A folder on the host with the lock's wheels. With it, no package index is contacted.
        type: str
        default: ""
      python_env_extra_packages:
        description: Requirements to add, such as `flash-attn==2.8.3`. Source packages compile against the locked PyTorch.
        type: list
        elements: str
        default: []
  uninstall:
    short_description: Remove the environments, the releases and the caches
    description:
      - The user stays as long as the models do.
    options:
      vllm_service_remove_models:
        description: With the uninstall playbook, also remove the models in /var/lib/glmserve.
        type: bool
        default: false
