---
argument_specs:
  main:
    short_description: Build and install the vLLM plugin
    description:
      - Sets C(sparse_backend_path), the folder to put on C(PYTHONPATH).
    options:
      glmserve_spec:
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      python_env_path:
        description: From the role C(python_env). The serving environment's folder.
        type: path
      sparse_backend_source:
        description: The plugin's project on the controller, with pyproject.toml and src/. By default files/sparse_backend.
        type: path
