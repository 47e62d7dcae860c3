---
- name: Build and install the plugin's wheel
  glmserve.deploy.plugin_build:
    source: "{{ glmserve_spec.software.plugin_source | glmserve.deploy.source_archive }}"
    python_env: "{{ python_env_path }}"
  register: _sparse_backend_result

- name: Name the plugin's folder
  ansible.builtin.set_fact:
    sparse_backend_path: "{{ _sparse_backend_result.path }}"
