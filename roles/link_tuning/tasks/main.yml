---
- name: Tune the links
  when: glmserve_spec.link_tuning.mode != 'never' and model_store_model is truthy
  block:
    - name: Measure the links, or recall the result
      glmserve.deploy.link_tuning:
        spec: "{{ glmserve_spec }}"
        python_env: "{{ python_env_path }}"
        model: "{{ model_store_model.path }}"
        environment: >-
          {{ glmserve_spec | glmserve.deploy.service_environment(
               python_env=python_env_path,
               plugin=sparse_backend_path,
               cuda_home=cuda_toolkit_home,
               build_jobs=preflight_service_build_jobs,
               visible_devices=preflight_visible_devices) }}
        secrets: "{{ lookup('glmserve.deploy.secrets', 'vllm_service_environment') }}"
      register: _link_tuning_result

    - name: Hand the winner to the release
      ansible.builtin.set_fact:
        link_tuning_environment: "{{ _link_tuning_result.settings }}"
