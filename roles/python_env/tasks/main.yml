---
- name: Provide the environment
  vars:
    _python_env_own_wheel: "{{ glmserve_spec.software.vllm_wheel }}"
    _python_env_wheel: >-
      /var/cache/glmserve/wheels/{{ (_python_env_own_wheel | glmserve.deploy.file_digest)[:12] }}/{{
      _python_env_own_wheel | basename }}
  block:
    - name: Send your vLLM wheel
      ansible.builtin.copy:
        src: "{{ _python_env_own_wheel }}"
        dest: "{{ _python_env_wheel | dirname }}/"
        mode: "0644"
      when: _python_env_own_wheel is truthy

    - name: Install the lock, about 9 GB
      glmserve.deploy.python_env:
        spec: "{{ glmserve_spec }}"
        lock: "{{ lookup('ansible.builtin.file', glmserve_spec.software.lock) }}"
        uv_lock: "{{ lookup('ansible.builtin.file', 'uv.txt') }}"
        wheel: "{{ _python_env_wheel if _python_env_own_wheel else omit }}"
        compilers:
          MAX_JOBS: "{{ preflight_build_jobs }}"
          CUDA_HOME: "{{ cuda_toolkit_home }}"
        secrets: "{{ lookup('glmserve.deploy.secrets', 'python_env_extra_packages', 'glmserve_download_environment') }}"
      register: _python_env_result

- name: Name the environment
  ansible.builtin.set_fact:
    python_env_path: "{{ _python_env_result.path }}"
