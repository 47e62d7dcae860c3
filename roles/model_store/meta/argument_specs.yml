---
argument_specs:
  main:
    short_description: Download, verify and merge the model
    description:
      - Brings the model that the profile names into the host's store. Refuses one that the loader cannot
        serve, or that cannot fit, before its weights arrive.
      - Sets C(model_store_model), with the model's C(id), C(path), C(format), C(architecture), C(has_mtp) and C(partition).
    options:
      glmserve_spec:
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      python_env_path:
        description: From the role C(python_env). The serving environment's folder.
        type: path
      sparse_backend_path:
        description: From the role C(sparse_backend). Without it, the environment must have the plugin.
        type: str
        default: ""
      preflight_gpu_bytes:
        description: From the role C(preflight). With 0, the fit is not checked.
        type: int
        default: 0
      model_store_path:
        description: Where models go. Each gets a folder that only root and the service may read.
        type: path
        default: /var/lib/glmserve/models
      model_store_merge:
        description: Merge GGUF shards into one file. If false, the shards are served as they are.
        type: bool
        default: true
      model_store_endpoint:
        description: A mirror of the Hub. If empty, C(HF_ENDPOINT) or else the Hub itself.
        type: str
        default: ""
      model_store_token:
        description: A Hub access token, for private and gated repositories. Keep it in a vault.
        type: str
        default: ""
