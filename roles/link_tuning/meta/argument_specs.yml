---
argument_specs:
  main:
    short_description: Find the fastest correct settings for the links between the GPUs
    description:
      - Times the model's collectives with each of a few settings, and checks every sum. A host with one
        rank, and a group of hosts, keep the defaults.
      - Sets C(link_tuning_environment), the winner's variables, less those that the user has set.
    options:
      glmserve_spec:
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      python_env_path:
        description: From the role C(python_env). The serving environment's folder.
        type: path
      sparse_backend_path:
        description: From the role C(sparse_backend). The plugin's folder.
        type: path
      model_store_model:
        description: From the role C(model_store). The stored model.
        type: dict
      cuda_toolkit_home:
        description: From the role C(cuda_toolkit). The service's toolkit.
        type: str
        default: ""
      preflight_service_build_jobs:
        description: From the role C(preflight). Compilers for each worker.
        type: int
        default: 1
      preflight_visible_devices:
        description: From the role C(preflight). The GPUs to use, if they are not the first ones.
        type: str
        default: ""
      link_tuning_mode:
        description:
          - C(once) measures when the service is down and no stored result holds, as before a first start.
          - C(always) stops the service to measure, as the tune playbook does. C(never) keeps the defaults.
        type: str
        choices: [once, always, never]
        default: once
      link_tuning_timeout:
        description: Seconds after which one candidate counts as hung. All of them get six times as long.
        type: int
        default: 45
