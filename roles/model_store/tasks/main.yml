---
- name: Store the model
  glmserve.deploy.stored_model:
    spec: "{{ glmserve_spec }}"
    group: glmserve
    python: "{{ python_env_path }}/bin/python"
    plugin_path: "{{ sparse_backend_path or omit }}"
    gpu_bytes: "{{ preflight_gpu_bytes }}"
    secrets: >-
      {{ lookup('glmserve.deploy.secrets', 'model_store_endpoint', 'model_store_token', 'glmserve_download_environment') }}
  register: _model_store_result

- name: Describe the model to later roles
  ansible.builtin.set_fact:
    model_store_model: "{{ _model_store_result.model }}"
