---
# A role's tag runs the deployment up to that role, since each needs those before it.
- name: Refuse a second deployment
  ansible.builtin.import_role:
    name: glmserve.deploy.vllm_service
    tasks_from: check
  tags: [always]
- name: Check the host
  ansible.builtin.import_role:
    name: glmserve.deploy.preflight
  tags: [always, preflight]
- name: Install the driver
  ansible.builtin.import_role:
    name: glmserve.deploy.nvidia_driver
  tags: [nvidia_driver, cuda_toolkit, python_env, sparse_backend, model_store, link_tuning, gateway, vllm_service]
- name: Install CUDA
  ansible.builtin.import_role:
    name: glmserve.deploy.cuda_toolkit
  tags: [cuda_toolkit, python_env, sparse_backend, model_store, link_tuning, gateway, vllm_service]
- name: Build the Python environment
  ansible.builtin.import_role:
    name: glmserve.deploy.python_env
  tags: [python_env, sparse_backend, model_store, link_tuning, gateway, vllm_service]
- name: Build the plugin
  ansible.builtin.import_role:
    name: glmserve.deploy.sparse_backend
  tags: [sparse_backend, model_store, link_tuning, gateway, vllm_service]
- name: Check the GPUs
  ansible.builtin.import_role:
    name: glmserve.deploy.preflight
    tasks_from: gpu
  tags: [model_store, link_tuning, gateway, vllm_service]
- name: Fetch the model
  ansible.builtin.import_role:
    name: glmserve.deploy.model_store
  tags: [model_store, link_tuning, gateway, vllm_service]
- name: Tune the links between the GPUs
  ansible.builtin.import_role:
    name: glmserve.deploy.link_tuning
  when: glmserve_spec.link_tuning.mode != 'never'
  tags: [link_tuning, gateway, vllm_service]
