---
argument_specs:
  main:
    short_description: Install CUDA toolkits side by side
    description:
      - Installs each toolkit that is not yet under C(/usr/local), and never a driver.
      - Sets C(cuda_toolkit_home), the folder of the first one whose major version is that of vLLM's PyTorch.
    options:
      glmserve_spec:
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      cuda_toolkit_versions:
        description: The toolkits to install. The service gets the first 13.x. Those before 13.3 can miscompile.
        type: list
        elements: str
        default: ["13.3"]
